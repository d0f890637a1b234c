//! `policy`, `sharing`, `failures` and `chaos` test the decisions on a virtual clock, `real` the
//! threads on small circuits, and `sealed` batching on Filecoin's.

mod chaos;
mod failures;
mod faulty;
mod policy;
mod real;
mod sealed;
mod sharing;
mod simulation;
mod stand_ins;
