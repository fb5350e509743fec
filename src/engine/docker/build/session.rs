//! A BuildKit session, through which a build's steps get their secrets.
//!
//! gpuvet opens a connection and upgrades it to HTTP/2. The engine then makes gRPC calls on it, and gpuvet answers.

use std::collections::BTreeMap;

use h2::RecvStream;
use h2::server::SendResponse;
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::header::HeaderName;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::docker::http::refusal;
use crate::engine::docker::{Docker, disconnected};
use crate::engine::image::FetchError;

/// The engine closes a session that does not answer this.
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
const GET_SECRET: &str = "/moby.buildkit.secrets.v1.Secrets/GetSecret";
/// A gRPC message follows a flag for compression and four bytes of length.
const PREFIX_BYTES: usize = 5;

// gRPC's status codes.
const OK: u16 = 0;
const NOT_FOUND: u16 = 5;
const UNIMPLEMENTED: u16 = 12;

#[derive(Message)]
struct HealthCheckResponse {
    /// 1 is `SERVING`.
    #[prost(int32, tag = "1")]
    status: i32,
}

#[derive(Message)]
struct GetSecretRequest {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Message)]
#[prost(skip_debug)]
struct GetSecretResponse {
    #[prost(string, tag = "1")]
    data: String,
}

/// Dropping it ends the session.
pub struct Session {
    pub id: String,
    _server: AbortOnDropHandle<Result<(), h2::Error>>,
}

impl Docker {
    /// `secrets` holds values by name.
    pub(super) async fn open_session(&self, secrets: BTreeMap<String, String>) -> Result<Session, FetchError> {
        let id = format!("gpuvet{:032x}", fastrand::u128(..));
        let request = Request::post("/session")
            .header("connection", "Upgrade")
            .header("upgrade", "h2c")
            .header("x-docker-expose-session-uuid", &id)
            .header("x-docker-expose-session-grpc-method", HEALTH_CHECK)
            .header("x-docker-expose-session-grpc-method", GET_SECRET);
        let (response, _connection) = self.send(request, Empty::<Bytes>::new()).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(refusal(response).await);
        }
        let socket = TokioIo::new(hyper::upgrade::on(response).await.map_err(disconnected)?);
        let server = tokio::spawn(async move {
            let mut connection = h2::server::handshake(socket).await?;
            while let Some((request, reply)) = connection.accept().await.transpose()? {
                // In a task of its own, since a call's body arrives only while the connection is polled.
                tokio::spawn(answer(request, reply, secrets.clone()));
            }
            Ok(())
        });
        Ok(Session { id, _server: AbortOnDropHandle::new(server) })
    }
}

async fn answer(
    mut request: Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    mut secrets: BTreeMap<String, String>,
) -> Result<(), h2::Error> {
    let mut body = Vec::new();
    while let Some(chunk) = request.body_mut().data().await {
        body.extend(chunk?);
    }
    let outcome = match request.uri().path() {
        HEALTH_CHECK => Ok(HealthCheckResponse { status: 1 }.encode_to_vec()),
        GET_SECRET => {
            let asked = GetSecretRequest::decode(body.get(PREFIX_BYTES..).unwrap_or_default()).unwrap_or_default();
            secrets.remove(&asked.id).map(|data| GetSecretResponse { data }.encode_to_vec()).ok_or(NOT_FOUND)
        }
        _ => Err(UNIMPLEMENTED),
    };
    let head = Response::builder().header("content-type", "application/grpc").body(()).expect("the header is valid");
    let mut stream = reply.send_response(head, false)?;
    if let Ok(message) = &outcome {
        stream.send_data([&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into(), false)?;
    }
    let status = outcome.err().unwrap_or(OK);
    stream.send_trailers(HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), status.into())]))
}
