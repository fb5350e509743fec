//! `audit/*`: what the image's files show. Which checks there are is known only once they have been read.

use crate::model::catalog::AUDIT_SCAN;
use crate::model::check_id::CheckId;
use crate::model::protocol::{Fact, Outcome, Plan};
use crate::probe::audit;
use crate::probe::channel::Reply;
use crate::probe::context::Context;
use crate::probe::planned::{JobName, Planned};
use crate::probe::task::Task;

pub fn planned(plan: &Plan) -> Planned {
    // It waits for the driver because the GPU in use is the target if the cell declares none.
    let scan = Planned::new(JobName::Audit, CheckId::new(AUDIT_SCAN), Task::Audit).after_driver().slow();
    Planned { mandatory: plan.checks.iter().any(|glob| glob.as_str().starts_with("audit/")), ..scan }
}

pub fn run(context: &Context) -> Outcome {
    let Plan { search, packages, declared, user_checks, targets, .. } = context.plan.clone();
    let (environment, device, imports) = (context.environment.clone(), context.device.clone(), user_checks.imports);
    let inputs = audit::Inputs { environment, search, packages, declared, imports, targets, device };
    let audit::Report { checks, summary } = audit::run(&inputs);
    let message = format!("read the headers of {} libraries", summary.libraries.len());
    context.record(Fact::Audit(summary));
    for (id, outcome) in checks {
        context.reply(&Reply::Extra(id, outcome));
    }
    Outcome::Worked(message)
}
