//! The style sheet, the scripts and the icon, which are part of the program.

use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;

use crate::model::id::Hash;
use crate::web::failure::{Failure, Outcome};

pub struct Asset {
    name: &'static str,
    kind: &'static str,
    text: &'static str,
}

macro_rules! asset {
    ($name:literal, $kind:literal) => {
        Asset { name: $name, kind: $kind, text: include_str!(concat!("../assets/", $name)) }
    };
}

pub const STYLE: Asset = asset!("console.css", "text/css; charset=utf-8");
pub const SCRIPT: Asset = asset!("console.js", "text/javascript; charset=utf-8");
pub const SIGN_IN: Asset = asset!("sign-in.js", "text/javascript; charset=utf-8");
pub const ICON: Asset = asset!("icon.svg", "image/svg+xml");

impl Asset {
    /// It changes with the content, so a browser may keep what it has for ever.
    pub fn url(&self) -> String {
        format!("/assets/{}?{:.8}", self.name, Hash::of(self.text.as_bytes()))
    }
}

pub async fn serve(Path(name): Path<String>) -> Outcome {
    let asset = [STYLE, SCRIPT, SIGN_IN, ICON].into_iter().find(|asset| asset.name == name);
    let Asset { kind, text, .. } = asset.ok_or(Failure::missing("there is no such file"))?;
    Ok(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")], text)
        .into_response())
}
