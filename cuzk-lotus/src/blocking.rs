//! Blocking work, off the runtime's threads.

use cuzk_filecoin::ProofError;

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ProofError> + Send + 'static,
) -> Result<T, ProofError> {
    let panicked = |panic| Err(ProofError::Service(format!("internal error: {panic}")));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(panicked)
}
