use std::process::ExitCode;

fn main() -> ExitCode {
    notioncode::worker::run_internal().unwrap_or_else(|| {
        notioncode::worker::tune_allocator();
        notioncode::cli::run()
    })
}
