//! The two forms in which the planner hands out a Plan. Neither lets its holder edit the Plan.

use std::ops::Deref;

use super::Prepared;
use launcher::plan::Plan;

/// A final Plan, and the only kind that a sandbox runs.
pub struct Sealed(pub(super) Prepared);

/// A Plan that still grants the original of a workspace for writing. It can be read, but not run.
pub struct Draft(pub(super) Prepared);

impl Sealed {
    /// The keys in it go to the gateway, and are in no Plan.
    pub fn take_egress(&mut self) -> Option<egress::Config> {
        self.0.egress.take()
    }
}

impl Draft {
    /// `substitute` must point the Plan at the workspace in place of the original.
    pub(crate) fn seal<E>(
        mut self,
        substitute: impl FnOnce(&mut Plan) -> Result<(), E>,
    ) -> Result<Sealed, E> {
        substitute(&mut self.0.plan)?;
        Ok(Sealed(self.0))
    }
}

impl Deref for Sealed {
    type Target = Prepared;

    fn deref(&self) -> &Prepared {
        &self.0
    }
}

impl Deref for Draft {
    type Target = Prepared;

    fn deref(&self) -> &Prepared {
        &self.0
    }
}
