fn main() -> std::process::ExitCode {
    bench::host::enable_watchdog();
    bench::cli::main()
}
