//! `safe_cli_runner._native`. Results cross as JSON, and the package makes its dataclasses of them.

mod call;
mod config;
mod workspace;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use safe_cli_runner::backend::request;
use safe_cli_runner::runner::{self, Adapter, Error, Message, program};
use serde_json::json;

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}

/// As `errors.py` has it.
fn exception(py: Python, error: &Error) -> PyErr {
    let arguments = (to_json(&json!([error.kind(), error])),);
    let errors = py.import("safe_cli_runner.errors");
    errors
        .and_then(|errors| errors.call_method1("_of", arguments))
        .map_or_else(|failed| failed, PyErr::from_value)
}

fn messages(chat: Vec<(String, String)>) -> PyResult<Vec<Message>> {
    let message = |(role, content): (String, _)| {
        Ok(Message { role: role.parse().map_err(invalid)?, content })
    };
    chat.into_iter().map(message).collect()
}

fn invalid(problem: impl ToString) -> PyErr {
    PyValueError::new_err(problem.to_string())
}

#[pymodule]
mod _native {
    use super::*;

    #[pymodule_export]
    use super::call::{Call, Runner};
    #[pymodule_export]
    use super::workspace::Workspaces;
    #[pymodule_export]
    const AHEAD: &str = request::AHEAD;
    #[pymodule_export]
    const EXEC: &str = request::SUBCOMMAND;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn exec_request(options: Vec<OsString>, command: Vec<OsString>) -> PyResult<Vec<u8>> {
        request::encode(&options, &command).map_err(invalid)
    }

    #[pyfunction]
    fn exec_command(command: Vec<OsString>) -> PyResult<Vec<u8>> {
        request::encode_command(&command).map_err(invalid)
    }

    #[pyfunction]
    fn reap_later(pid: i32) {
        safe_cli_runner::backend::reap_later(pid);
    }

    #[pyfunction]
    fn adapter(py: Python, name: PathBuf) -> PyResult<(String, String, bool, Option<OsString>)> {
        let found = Adapter::find(name).map_err(|error| exception(py, &error))?;
        let is_full = found.lockdown() == runner::Lockdown::Full;
        Ok((found.name().into(), found.command().into(), is_full, found.file().map(Into::into)))
    }

    #[pyfunction]
    fn locate(
        py: Python,
        adapter: PathBuf,
        path: Option<PathBuf>,
        lax: bool,
        config: Option<PathBuf>,
    ) -> PyResult<(OsString, OsString, Option<String>)> {
        let given = program::BinaryLocation { path, lax };
        let found = py.detach(|| program::locate(&Adapter::find(adapter)?, &given, config));
        let (command, program, pin) = found.map_err(|error| exception(py, &error))?;
        Ok((command.into(), program.into(), pin.map(|digest| digest.to_string())))
    }

    #[pyfunction]
    fn probe(py: Python, launcher: PathBuf) -> PyResult<String> {
        let runtime = call::runtime()?;
        Ok(py.detach(|| to_json(&runtime.block_on(runner::probe(Some(&launcher))))))
    }

    #[pyfunction]
    fn scan(py: Python, text: &str) -> Vec<&'static str> {
        py.detach(|| runner::gate::scan(text))
    }

    #[pyfunction]
    fn patterns() -> Vec<(&'static str, &'static str)> {
        runner::gate::patterns().collect()
    }

    #[pyfunction]
    fn flatten(py: Python, chat: Vec<(String, String)>) -> PyResult<(String, String)> {
        let chat = messages(chat)?;
        let flat = py.detach(|| runner::transcript::flatten(&chat)).map_err(invalid)?;
        Ok((flat.system, flat.prompt))
    }
}
