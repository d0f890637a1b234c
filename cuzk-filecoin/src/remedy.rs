//! The command that mends a fault in one of Filecoin's keys.

use cuzk_core::Error;

use crate::CircuitId;

/// What to add to `error`, if it is about a file that `cuzk params fetch` can get.
pub fn remedy(error: &Error) -> Option<String> {
    let file = match error {
        Error::MissingKey { path } => path.to_string_lossy().into_owned(),
        Error::DamagedKey { origin, .. } | Error::WrongKey { origin, .. } => origin.clone(),
        _ => return None,
    };
    let file = file.trim_end_matches('"');
    let is_its = |id: &CircuitId| {
        file.ends_with(&id.params_file_name()) || file.ends_with(&id.vk_file_name())
    };
    let id = CircuitId::all().find(is_its)?;
    Some(format!(" (`cuzk params fetch {id}` gets Filecoin's key, and --params names its folder)"))
}
