//! Why an attempt at a request failed, whether another may succeed, and what to tell the user.
//!
//! A server's words can quote keys and tokens, and the crate's errors quote those words and signed URLs. So a message
//! is made only of the status, the error's code and the innermost cause.

use std::cell::RefCell;
use std::error::Error as StdError;
use std::io;

use futures_util::future::BoxFuture;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

use super::settings::Settings;
use crate::Error;
use crate::error::err;

const DENIED: &str = "access is denied; check the credentials and their rights";

tokio::task_local! {
    /// The crate's errors hide the status and the headers, so they are noted on their way to it.
    static LAST_REFUSAL: RefCell<Option<Refusal>>;
}

/// An answer that is no success.
#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub(super) status: u16,
    /// Such as `NoSuchBucket`; empty if there is none.
    code: String,
    /// Where the server says that the bucket is.
    region: Option<String>,
}

#[derive(Debug)]
pub(super) enum Fault {
    Refused(Refusal),
    /// No whole answer came, for this cause.
    Lost(String),
    /// An answer made no sense.
    Garbled,
    NoCredentials(String),
    /// Nothing that another attempt would change.
    Lasting(Error),
}

impl Fault {
    pub(super) fn timed_out() -> Self {
        Self::Lost("timed out".into())
    }

    /// Runs one attempt, whose errors may then be given to [`of`](Self::of).
    pub(super) async fn noting_refusals<T>(attempt: impl Future<Output = T>) -> T {
        LAST_REFUSAL.scope(RefCell::new(None), attempt).await
    }

    pub(super) fn of(error: &(dyn StdError + 'static)) -> Self {
        if let Some(refusal) = LAST_REFUSAL.try_with(RefCell::take).ok().flatten() {
            return Self::Refused(refusal);
        }
        let causes = || std::iter::successors(Some(error), |&error| error.source());
        let innermost = causes().last().unwrap_or(error).to_string();
        match (causes().find_map(|cause| cause.downcast_ref::<HttpError>()), error.downcast_ref()) {
            (Some(http), _) if http.kind() == HttpErrorKind::InvalidRequest => {
                Self::Lasting(err!(InvalidArgument, "no request can be made of these settings: {innermost}"))
            }
            (Some(_), _) => Self::Lost(innermost),
            (_, Some(object_store::Error::NotSupported { .. } | object_store::Error::NotImplemented { .. })) => {
                Self::Lasting(err!(Unsupported, "the server lacks what is needed: range requests, or conditional puts"))
            }
            _ => Self::Garbled,
        }
    }

    /// As a failure to get credentials.
    pub(super) fn in_credentials(self) -> Self {
        Self::NoCredentials(match self {
            Self::Refused(refusal) => format!("status {}", refusal.status),
            Self::Lost(cause) | Self::NoCredentials(cause) => cause,
            Self::Garbled | Self::Lasting(_) => "no usable answer".into(),
        })
    }

    pub(super) fn status(&self) -> Option<u16> {
        if let Self::Refused(refusal) = self { Some(refusal.status) } else { None }
    }

    /// Whether the bucket is there, and the object is not.
    pub(super) fn is_missing_object(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.status == 404 && !refusal.lacks_bucket())
    }

    /// Whether a put that must not replace found its name taken.
    pub(super) fn is_name_taken(&self) -> bool {
        matches!(self, Self::Refused(Refusal { status, code, .. }) if matches!(status, 304 | 412) || code == "BlobAlreadyExists")
    }

    pub(super) fn may_pass(&self) -> bool {
        match self {
            Self::Refused(Refusal { status, code, .. }) => {
                const PASSING: [&str; 6] = [
                    "RequestTimeout",
                    "ConditionalRequestConflict",
                    "OperationAborted",
                    "IncompleteBody",
                    "BadDigest",
                    "XAmzContentSHA256Mismatch",
                ];
                matches!(status, 408 | 429 | 500 | 502..=504 | 520..=599) || PASSING.contains(&code.as_str())
            }
            Self::Lost(_) | Self::Garbled | Self::NoCredentials(_) => true,
            Self::Lasting(_) => false,
        }
    }

    pub(super) fn into_error(self, settings: &Settings) -> Error {
        let server = settings.server();
        let (kind, text) = match self {
            Self::Lasting(error) => return error,
            Self::Refused(refusal) => refusal.explained(server),
            Self::Lost(cause) => (
                io::ErrorKind::NotConnected,
                format!("cannot reach {server}: {cause}; check the endpoint and the network"),
            ),
            Self::Garbled => {
                (io::ErrorKind::Other, format!("the answers of {server} make no sense; check the endpoint"))
            }
            Self::NoCredentials(cause) => (
                io::ErrorKind::PermissionDenied,
                format!(
                    "no credentials: no keys are set, and asking for a role or a token failed ({cause}); set keys in the \
                     environment or the storage options, or skip_signature for a public bucket"
                ),
            ),
        };
        io::Error::new(kind, settings.censored(text)).into()
    }
}

/// Whether rights are lacking, as opposed to credentials.
pub(super) fn is_denial(error: &Error) -> bool {
    error.io_error().is_some_and(|cause| cause.to_string().starts_with(DENIED))
}

impl From<object_store::Error> for Fault {
    fn from(error: object_store::Error) -> Self {
        Self::of(&error)
    }
}

impl Refusal {
    fn lacks_bucket(&self) -> bool {
        matches!(&*self.code, "NoSuchBucket" | "ContainerNotFound")
    }

    fn explained(&self, server: &str) -> (io::ErrorKind, String) {
        use io::ErrorKind::{NotFound, Other, PermissionDenied};
        let Self { status, code, region } = self;
        let is_elsewhere = matches!(status, 301 | 307)
            || matches!(
                &**code,
                "AuthorizationHeaderMalformed" | "InvalidRegion" | "IllegalLocationConstraintException"
            );
        let (kind, cause) = match (status, &**code) {
            _ if self.lacks_bucket() => (NotFound, "there is no such bucket".into()),
            _ if is_elsewhere => match region {
                Some(region) => (Other, format!("wrong region: the bucket is in {region}; set the region to that")),
                None => (Other, "wrong region: the bucket is in another; set the region".into()),
            },
            (404, _) => (NotFound, "there is no such object".into()),
            (_, "InvalidAccessKeyId") => (PermissionDenied, "wrong credentials: the access key is not known".into()),
            (_, "SignatureDoesNotMatch" | "AuthenticationFailed") => {
                (PermissionDenied, "wrong credentials: the secret key does not match".into())
            }
            (_, "ExpiredToken" | "InvalidToken" | "InvalidTokenId") => {
                (PermissionDenied, "wrong credentials: the session token is invalid or has expired".into())
            }
            (_, "RequestTimeTooSkewed") => (PermissionDenied, "this machine's clock is too far off".into()),
            (401 | 403, _) => (PermissionDenied, DENIED.into()),
            (408 | 429 | 500.., _) => (Other, format!("{server} keeps failing")),
            _ => (Other, format!("{server} refuses the request")),
        };
        (kind, format!("{cause} ({})", format!("status {status} {code}").trim_end()))
    }
}

/// The crate's own transport, with its refusals noted.
#[derive(Debug)]
pub(super) struct NotingConnector;

impl HttpConnector for NotingConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // Time limits depend on the request, so they are set there.
        let options = options.clone().with_timeout_disabled();
        ReqwestConnector::default().connect(&options).map(|client| HttpClient::new(NotingService(client)))
    }
}

#[derive(Debug)]
struct NotingService(HttpClient);

impl HttpService for NotingService {
    fn call<'this: 'call, 'call>(
        &'this self,
        request: HttpRequest,
    ) -> BoxFuture<'call, Result<HttpResponse, HttpError>> {
        let note = |refusal| _ = LAST_REFUSAL.try_with(|last| last.replace(refusal));
        Box::pin(async move {
            note(None);
            let response = self.0.execute(request).await?;
            if response.status().is_success() {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            let body = body.bytes().await?;
            let text = String::from_utf8_lossy(&body);
            let field = |header: &str, element: &str| {
                let in_body = || text.split_once(&format!("<{element}>"))?.1.split('<').next();
                let value = head.headers.get(header).and_then(|value| value.to_str().ok()).or_else(in_body)?;
                let is_word = value.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
                (is_word && (1..64).contains(&value.len())).then(|| value.to_owned())
            };
            note(Some(Refusal {
                status: head.status.as_u16(),
                code: field("x-ms-error-code", "Code").unwrap_or_default(),
                region: field("x-amz-bucket-region", "Region"),
            }));
            Ok(HttpResponse::from_parts(head, body.into()))
        })
    }
}
