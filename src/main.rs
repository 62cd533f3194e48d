fn main() -> std::process::ExitCode {
    notioncode::run()
}
