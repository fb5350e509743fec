//! Plain requests to the engine, for the answers that bollard cannot read.
//!
//! BuildKit's progress is one of them. bollard reads it only with its `buildkit` feature, which brings a gRPC server.

use std::io;

use futures_util::{Stream, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::http::request;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use super::{Docker, Setback};

/// Dropping it closes the connection, which cancels the engine's work.
type Connection = AbortOnDropHandle<hyper::Result<()>>;

pub struct Answer {
    body: Incoming,
    unread: Vec<u8>,
    _connection: Connection,
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub fn broke(error: impl std::error::Error) -> Setback {
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    Setback::Broke(innermost.map_or_else(|| error.to_string(), ToString::to_string))
}

/// The engine's words in a response that is not a success.
pub async fn refusal(response: Response<Incoming>) -> Setback {
    let status = response.status();
    let text = response.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let message = serde_json::from_slice::<Value>(&text).ok().and_then(|it| Some(it["message"].as_str()?.to_owned()));
    Setback::Declined(message.unwrap_or_else(|| format!("{status} {}", String::from_utf8_lossy(&text))))
}

impl Docker {
    /// `archive` is the request's body.
    pub(super) async fn request(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        archive: impl Stream<Item = io::Result<Vec<u8>>> + Send + 'static,
    ) -> Result<Answer, Setback> {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let request = Request::builder()
            .method(method)
            .uri(format!("{path}?{query}"))
            .header("content-type", "application/x-tar");
        let body = StreamBody::new(archive.map(|chunk| chunk.map(Bytes::from).map(Frame::data)));
        let (response, _connection) = self.send(request, body).await?;
        if !response.status().is_success() {
            return Err(refusal(response).await);
        }
        Ok(Answer { body: response.into_body(), unread: Vec::new(), _connection })
    }

    /// Sends a request on a new connection.
    pub(super) async fn send(
        &self,
        request: request::Builder,
        body: impl Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
    ) -> Result<(Response<Incoming>, Connection), Setback> {
        let socket = TokioIo::new(self.socket().await.map_err(broke)?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.map_err(broke)?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));
        let request = request.header("host", "localhost").body(body).map_err(broke)?;
        Ok((sender.send_request(request).await.map_err(broke)?, connection))
    }

    async fn socket(&self) -> io::Result<Box<dyn Socket>> {
        Ok(match self.address.split_once("://").unwrap_or_default() {
            ("unix", path) => Box::new(UnixStream::connect(path).await?),
            (_, host) => Box::new(TcpStream::connect(host.trim_end_matches('/')).await?),
        })
    }
}

impl Answer {
    /// The next of the JSON values that the engine sends, one a line.
    pub async fn next(&mut self) -> Result<Option<Value>, Setback> {
        loop {
            let end = match memchr::memchr(b'\n', &self.unread) {
                Some(newline) => newline + 1,
                None => match self.body.frame().await.transpose().map_err(broke)? {
                    Some(frame) => {
                        self.unread.extend(frame.into_data().unwrap_or_default());
                        continue;
                    }
                    None if self.unread.is_empty() => return Ok(None),
                    None => self.unread.len(),
                },
            };
            let line: Vec<_> = self.unread.drain(..end).collect();
            if !line.trim_ascii().is_empty() {
                return serde_json::from_slice(&line).map(Some).map_err(broke);
            }
        }
    }
}
