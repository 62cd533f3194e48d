import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicInteger;
import sun.misc.Signal;

public class Storm {
  public static void main(String[] arguments) throws Exception {
    var signals = new AtomicInteger();
    Signal.handle(new Signal("ALRM"), signal -> signals.incrementAndGet());
    var script = "while kill -ALRM $PPID; do sleep 0.001; done";
    var sender = new ProcessBuilder("sh", "-c", script).start();
    while (signals.get() < 100) {
      Files.delete(Files.createDirectory(Path.of("java")));
    }
    sender.destroy();
    sender.waitFor();
    System.out.println("done");
  }
}
