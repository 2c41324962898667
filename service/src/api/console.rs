//! The console's files, which are part of the binary and hold no data.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: [(&str, &str); 11] = files![
    "index.html",
    "icon.svg",
    "style.css",
    "main.js",
    "api.js",
    "dom.js",
    "format.js",
    "lists.js",
    "job.js",
    "drawings.js",
    "editor.js"
];

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new();
    for (name, text) in FILES {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("svg") => (format!("/console/{name}"), "image/svg+xml"),
            Some("css") => (format!("/console/{name}"), "text/css; charset=utf-8"),
            _ => (format!("/console/{name}"), "text/javascript; charset=utf-8"),
        };
        router = router.route(&path, get(async move || ([(CONTENT_TYPE, kind)], text)));
    }
    router
}
