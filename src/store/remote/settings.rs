//! What the user and the environment say of a store.

use std::fmt;
use std::time::Duration;

use super::address::{Address, Service};
use crate::Result;
use crate::error::err;
use crate::store::StorageOptions;

/// The one setting that is not the `object_store` crate's.
const RETRY_SECONDS: &str = "retry_seconds";
const DEFAULT_RETRY_TIME: Duration = Duration::from_secs(30);

/// Stores with equal settings share a client, and so its connections and tokens.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Settings {
    pub(super) service: Service,
    pub(super) origin: String,
    /// In lower case. Many are no settings at all.
    pub(super) from_environment: Vec<(String, String)>,
    pub(super) given: Vec<(String, String)>,
    /// For how long a request that keeps failing is repeated.
    pub(super) retry_time: Duration,
}

impl Settings {
    pub(super) fn new(address: &Address, options: &StorageOptions) -> Result<Self> {
        let mut given = options.settings.clone();
        let seconds = |text: String| {
            let time = text.parse().ok().filter(|seconds| (0.0..=1e6).contains(seconds)).map(Duration::from_secs_f64);
            time.ok_or_else(|| err!(InvalidArgument, "{RETRY_SECONDS} must be a number from 0 to a million"))
        };
        let retry_time = given.remove(RETRY_SECONDS).map_or(Ok(DEFAULT_RETRY_TIME), seconds)?;
        let prefixes: &[&str] = match address.service {
            Service::S3 => &["aws_"],
            Service::Google => &["google_"],
            Service::Azure => &["azure_", "identity_endpoint"],
            Service::Web => &[],
        };
        let is_given = |part: &str| given.keys().any(|name| name.contains(part));
        // The crate would prefer these variables to what is given, or mix them with it.
        let is_overruled = |name: &str| match name {
            "aws_endpoint_url_s3" => given.keys().any(|name| is_endpoint(name)),
            "aws_session_token" | "aws_token" => is_given("access_key_id"),
            _ if address.service != Service::S3 && is_credential(name) => given.keys().any(|name| is_credential(name)),
            _ => false,
        };
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.to_str()?.to_ascii_lowercase(), value.into_string().ok()?)));
        let is_ours = |(name, value): &(String, String)| {
            prefixes.iter().any(|prefix| name.starts_with(prefix)) && !value.is_empty() && !is_overruled(name)
        };
        Ok(Self {
            service: address.service,
            origin: address.origin.clone(),
            from_environment: variables.filter(is_ours).collect(),
            given: given.into_iter().collect(),
            retry_time,
        })
    }

    /// The value that counts, of a setting that has several names.
    fn value(&self, is_its_name: impl Fn(&str) -> bool) -> Option<&str> {
        let mut all = self.from_environment.iter().chain(&self.given);
        all.rfind(|(name, _)| is_its_name(name)).map(|(_, value)| value.as_str())
    }

    fn endpoint(&self) -> Option<&str> {
        self.value(|name| name == "aws_endpoint_url_s3").or_else(|| self.value(is_endpoint))
    }

    /// Whether the user has named a server that speaks no TLS.
    pub(super) fn is_plain_http(&self) -> bool {
        self.endpoint().unwrap_or(&self.origin).starts_with("http://")
    }

    /// The server, for errors to name. It leaves out whatever else the endpoint holds.
    pub(super) fn server(&self) -> &str {
        let url = self.endpoint().unwrap_or(&self.origin);
        let host = url.split_once("://").map_or(url, |(_, rest)| rest).split(['/', '?']).next().unwrap_or_default();
        let is_named = self.endpoint().is_some() || self.service == Service::Web;
        if is_named { host.rsplit('@').next().unwrap_or_default() } else { "the store" }
    }

    pub(super) fn signs_requests(&self) -> bool {
        let skips = self.value(|name| name.ends_with("skip_signature")).map(str::to_ascii_lowercase);
        !matches!(skips.as_deref(), Some("1" | "true" | "on" | "yes" | "y"))
    }

    /// Takes the values of secret settings out of a text that another library wrote.
    pub(super) fn censored(&self, mut text: String) -> String {
        const SECRET: [&str; 5] = ["key", "secret", "token", "proxy_url", "password"];
        for (name, value) in self.from_environment.iter().chain(&self.given) {
            if value.len() > 3 && SECRET.iter().any(|part| name.contains(part)) {
                text = text.replace(value, "***");
            }
        }
        text
    }
}

fn is_credential(name: &str) -> bool {
    let is_secret = ["key", "secret", "token", "service_account"].iter().any(|part| name.contains(part));
    is_secret && !name.contains("encryption")
}

fn is_endpoint(name: &str) -> bool {
    let prefixes = ["aws_", "azure_storage_", "azure_", "google_"];
    let name = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    matches!(name, "endpoint" | "endpoint_url" | "base_url")
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("origin", &self.origin).finish_non_exhaustive()
    }
}
