//! The parts of a URL.

use std::path::{MAIN_SEPARATOR, Path};

use object_store::path::Path as Key;

use crate::Result;
use crate::error::{InFile, ensure, err};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Service {
    S3,
    Google,
    Azure,
    Web,
}

#[derive(Debug)]
pub(super) struct Address {
    pub(super) service: Service,
    /// The scheme and the bucket or host, as in `s3://bucket`.
    pub(super) origin: String,
    pub(super) key: Key,
}

impl Address {
    /// Takes one slash after the scheme too, which is what Python's `pathlib` leaves of two.
    pub(super) fn of(url: &Path) -> Result<Self> {
        let text = url.to_str().ok_or_else(|| err!(InvalidArgument, "a URL must be valid Unicode").in_file(url))?;
        // Names are joined as the system's paths are.
        let text = text.replace(MAIN_SEPARATOR, "/");
        let (scheme, rest) = text.split_once(":/").unwrap_or_default();
        let rest = rest.strip_prefix('/').unwrap_or(rest);
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        let scheme = scheme.to_ascii_lowercase();
        let is_web = matches!(&*scheme, "http" | "https");
        // These errors leave the URL out, since it may hold a secret.
        let has_login = host.rsplit_once('@').is_some_and(|(login, _)| !scheme.starts_with('a') || login.contains(':'));
        // A password may hold slashes, and only a web server has a port.
        let has_login = has_login || (!is_web && host.contains(':'));
        ensure!(!has_login, InvalidArgument, "a URL must not hold a user name or a password; pass storage options");
        ensure!(
            !(is_web && rest.contains('?')),
            InvalidArgument,
            "a URL must have no query, so it cannot be presigned"
        );
        Self::from_parts(&scheme, host, key).in_file(url)
    }

    fn from_parts(scheme: &str, host: &str, key: &str) -> Result<Self> {
        let (service, scheme) = match scheme {
            "s3" | "s3a" => (Service::S3, "s3"),
            "gs" | "gcs" => (Service::Google, "gs"),
            "az" | "abfs" | "abfss" => (Service::Azure, scheme),
            "http" | "https" => (Service::Web, scheme),
            _ => {
                let advice = "use s3, gs, az, http or https, or start the path with ./ if it is local";
                return Err(err!(Unsupported, "this is a URL of a kind that is not supported; {advice}"));
            }
        };
        ensure!(!host.is_empty(), InvalidArgument, "the URL names no bucket or host");
        // A bucket's keys are taken to the letter, as its own tools take them.
        let key = if service == Service::Web { Key::from_url_path(key) } else { Key::parse(key) };
        let key = key.map_err(|_| {
            err!(InvalidArgument, "a URL must not have two slashes in a row, a control character, or . or .. as a name")
        })?;
        Ok(Self { service, origin: format!("{scheme}://{host}"), key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_takes_its_keys_to_the_letter_and_a_web_server_decodes_them() {
        let parts = |url: &str| Address::of(Path::new(url)).map(|found| (found.origin, found.key.to_string())).unwrap();
        assert_eq!(parts("s3a://b/x y/%41#?/"), ("s3://b".into(), "x y/%41#?".into()));
        assert_eq!(parts("gs:/b"), ("gs://b".into(), String::new()));
        assert_eq!(parts("https://host:8/x%20y"), ("https://host:8".into(), "x y".into()));
        assert_eq!(parts("abfss://c@a.dfs.core.windows.net/x").0, "abfss://c@a.dfs.core.windows.net");
    }

    #[test]
    fn a_url_with_a_secret_is_refused_and_not_shown() {
        for url in ["https://me:hush@host/a", "s3://me:hush@b/a", "https://host/a?sig=hush", "ftp://me:hush@host/a"] {
            assert!(!Address::of(Path::new(url)).unwrap_err().to_string().contains("hush"));
        }
    }
}
