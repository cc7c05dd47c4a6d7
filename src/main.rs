fn main() -> std::process::ExitCode {
    outstation::cli::main()
}
