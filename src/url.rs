//! Telling URLs from paths.

use std::path::{Path, PathBuf};

/// Recognised with one slash too, which is what Python's `pathlib` leaves of a URL's two.
const COMMON_SCHEMES: [&str; 13] =
    ["abfs", "abfss", "az", "file", "ftp", "gcs", "gs", "hdfs", "hf", "http", "https", "s3", "s3a"];

/// The system would take a URL for a path below a folder such as `s3:`.
pub(crate) fn is_url(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let Some((scheme, rest)) = text.split_once(":/") else { return false };
    // One letter is a drive.
    let is_scheme = scheme.len() > 1
        && scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter));
    is_scheme && (rest.starts_with('/') || COMMON_SCHEMES.contains(&scheme))
}

/// For errors to show. A URL loses its login, and that of a web server its query too.
pub(crate) fn without_secrets(path: &Path) -> PathBuf {
    let text = path.to_string_lossy();
    let Some((scheme, rest)) = text.split_once(":/").filter(|_| is_url(path)) else { return path.to_owned() };
    let is_web = ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web));
    let rest = rest.split_once('?').filter(|_| is_web).map_or(rest, |(before, _)| before);
    // A password may hold slashes, and in Azure's URLs a bare name before the @ is the container.
    let host_and_key = rest.trim_start_matches('/');
    let is_login = |login: &str| {
        login.split('/').next().is_some_and(|user| user.contains(':') && !is_web)
            || !(login.contains('/') || scheme.starts_with(['a', 'A']))
    };
    match host_and_key.split_once('@') {
        Some((login, rest)) if is_login(login) => format!("{scheme}://{rest}").into(),
        _ => format!("{scheme}:/{rest}").into(),
    }
}
