//! `report.json`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub schema_version: u32,
    pub generated_at: String,
    pub run_id: String,
    pub smoke_kind: &'static str,
    pub workspace: Value,
    pub instance: Value,
    pub commands: Value,
    pub flow: Value,
    pub artifacts: Artifacts,
    pub gates: Gates,
    pub quality: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifacts {
    pub patch_path: PathBuf,
    pub predictions_path: PathBuf,
    pub stdout_path: PathBuf,
    pub stderr_path: PathBuf,
    pub report_path: PathBuf,
    pub patch_sha256: String,
    pub patch_bytes: usize,
    pub changed_files: Value,
}

#[derive(Default, Serialize)]
pub struct Gates(BTreeMap<&'static str, Gate>);

#[derive(Serialize)]
pub struct Gate {
    status: &'static str,
    code: &'static str,
    message: String,
}

impl Gate {
    pub fn pass(message: impl Into<String>) -> Self {
        Self { status: "pass", code: "OK", message: message.into() }
    }

    pub fn fail(code: &'static str, message: impl Into<String>) -> Self {
        Self { status: "fail", code, message: message.into() }
    }

    pub fn skip(code: &'static str, message: &str) -> Self {
        Self { status: "skip", code, message: message.into() }
    }

    pub fn of(outcome: Result<(), String>, passed: &str, code: &'static str) -> Self {
        outcome.map_or_else(|problem| Self::fail(code, problem), |()| Self::pass(passed))
    }
}

impl Gates {
    pub fn set(&mut self, name: &'static str, gate: Gate) {
        self.0.insert(name, gate);
    }

    pub fn passed(&self, names: &[&str]) -> bool {
        names.iter().all(|&name| self.0[name].status == "pass")
    }

    pub fn patch_applies(&self) -> bool {
        self.passed(&[
            "patchNonEmpty",
            "predictionParse",
            "predictionPatch",
            "gitDiffCheck",
            "gitApplyCheck",
        ])
    }

    pub fn quality(&self, flow_success: bool, resolved: Option<bool>) -> Value {
        let (prepared, applies) = (self.passed(&["reproduction"]), self.patch_applies());
        let (behavior, regression) =
            (self.passed(&["behavior", "verifyStrength"]), self.passed(&["regression"]));
        without_nulls(json!({
            "flowSuccess": flow_success, "reproductionPrepared": prepared, "patchApplyable": applies,
            "behaviorVerified": behavior, "regressionVerified": regression,
            "submitted": self.passed(&["submission"]), "resolved": resolved,
            "passedLocalQualityBar": flow_success && prepared && applies && behavior && regression,
        }))
    }
}

pub fn without_nulls(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|members| members.retain(|_, member| !member.is_null()));
    object
}
