//! The command that mends a fault in one of Filecoin's keys.

use cuzk_core::{Error, Origin};

use crate::CircuitId;

/// What to add to `error`, if it is about a file that `cuzk params fetch` can get.
pub fn remedy(error: &Error) -> Option<String> {
    let (Error::MissingKey { path }
    | Error::DamagedKey { origin: Origin::File(path), .. }
    | Error::WrongKey { origin: Origin::File(path), .. }) = error
    else {
        return None;
    };
    let is_its =
        |id: &CircuitId| path.ends_with(id.params_file_name()) || path.ends_with(id.vk_file_name());
    let id = CircuitId::all().find(is_its)?;
    Some(format!(" (`cuzk params fetch {id}` gets Filecoin's key, and --params names its folder)"))
}
