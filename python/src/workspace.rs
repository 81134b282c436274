//! The kept workspaces. No call holds the GIL, and none can be interrupted.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use safe_cli_runner::backend::{Error, workspace};
use serde::Serialize;

use crate::to_json;

#[pyclass(frozen)]
pub struct Workspaces(workspace::Workspaces);

#[pymethods]
impl Workspaces {
    #[new]
    fn new(launcher: PathBuf, config: Option<PathBuf>, allow_outside_cache_root: bool) -> Self {
        let usual = workspace::Workspaces::new()
            .launcher(launcher)
            .allow_outside_cache_root(allow_outside_cache_root);
        Self(config.into_iter().fold(usual, workspace::Workspaces::config))
    }

    fn list(&self, py: Python) -> PyResult<String> {
        as_json(py, || self.0.list())
    }

    /// The patch crosses as bytes, beside the JSON of the rest.
    fn diff(&self, py: Python, id: &str) -> PyResult<(Py<PyBytes>, String)> {
        let mut diff = py.detach(|| self.0.diff(id)).map_err(|error| exception(py, error))?;
        let patch = PyBytes::new(py, &std::mem::take(&mut diff.patch));
        Ok((patch.unbind(), to_json(&diff)))
    }

    fn changes(&self, py: Python, id: &str) -> PyResult<String> {
        as_json(py, || self.0.changes(id))
    }

    fn apply(
        &self,
        py: Python,
        id: &str,
        autorun: bool,
        skip_ignored: bool,
        force: bool,
    ) -> PyResult<String> {
        let options = workspace::ApplyOptions::default();
        let options = options.autorun(autorun).skip_ignored(skip_ignored).force(force);
        as_json(py, || self.0.apply(id, options))
    }

    fn undo(&self, py: Python, id: &str, force: bool) -> PyResult<String> {
        as_json(py, || self.0.undo(id, force))
    }

    fn remove(&self, py: Python, id: &str, force: bool) -> PyResult<String> {
        as_json(py, || self.0.remove(id, force))
    }
}

fn as_json<T: Serialize>(
    py: Python,
    call: impl FnOnce() -> Result<T, Error> + Send,
) -> PyResult<String> {
    py.detach(|| call().map(|result| to_json(&result))).map_err(|error| exception(py, error))
}

fn exception(py: Python, error: Error) -> PyErr {
    let code = match &error {
        Error::Workspace(failure) => failure.code,
        _ => workspace::Code::Failed,
    };
    let arguments = (error.to_string(), to_json(&code).replace('"', ""));
    let errors = py.import("safe_cli_runner.errors");
    errors
        .and_then(|errors| errors.call_method1("WorkspaceError", arguments))
        .map_or_else(|failed| failed, PyErr::from_value)
}
