package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Package syscall, unlike os, does not repeat an interrupted call.
func churn() {
	for {
		if err := syscall.Mkdir("go", 0o700); err != nil {
			panic(err)
		}
		if err := syscall.Rmdir("go"); err != nil {
			panic(err)
		}
	}
}

func main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go churn()
	for round := 0; round < 100; round++ {
		syscall.Kill(os.Getpid(), syscall.SIGUSR1)
		<-signals
		time.Sleep(time.Millisecond)
	}
	fmt.Println("done")
}
