//! The program inside the container. It is synchronous, and brings no CUDA library of its own.

mod audit;
mod bindings;
mod channel;
mod checks;
mod context;
mod discover;
mod oracle;
mod planned;
mod process;
mod python;
mod schedule;
mod supervisor;
mod task;
mod worker;

use std::process::ExitCode;

pub fn main() -> ExitCode {
    let is_worker = std::env::args_os().nth(1).is_some_and(|argument| argument == channel::WORKER_ARGUMENT);
    match if is_worker { worker::run() } else { supervisor::run() } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gpuvet probe: {error}");
            ExitCode::FAILURE
        }
    }
}
