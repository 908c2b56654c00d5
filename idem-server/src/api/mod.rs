//! The HTTP API.

mod calls;
mod store;

use crate::state::AppState;

pub(crate) fn routes(_: &AppState) -> axum::Router<AppState> {
    calls::routes().merge(store::routes()).split_for_parts().0
}
