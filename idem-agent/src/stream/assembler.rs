//! Reading a model's streamed response.

use std::error::Error;
use std::fmt;
use std::pin::pin;

use futures_util::{Stream, StreamExt};

use super::draft::Draft;
use super::events::{Event, Grammar, Progress};
use super::framing::{Framing, lines::Lines, sse::Sse};
use super::incomplete::Incomplete;
use super::reply::Reply;
use super::{anthropic, gemini, ollama, openai_chat, openai_responses};
#[cfg(feature = "bedrock")]
use super::{bedrock, framing::aws::EventStream};

/// The wire format of a streamed response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// OpenAI Chat Completions, which most other servers speak too.
    OpenAiChat,
    /// OpenAI Responses.
    OpenAiResponses,
    /// Anthropic Messages.
    Anthropic,
    /// Gemini's `streamGenerateContent`, with `alt=sse`.
    Gemini,
    /// Ollama's `/api/chat`.
    Ollama,
    /// Amazon Bedrock's `ConverseStream`. It needs the feature `bedrock`.
    #[cfg(feature = "bedrock")]
    Bedrock,
}

/// Assembles one response from its bytes, with no I/O of its own.
///
/// ```
/// use idem::agent::stream::{Assembler, Format, Reason};
///
/// let mut assembler = Assembler::new(Format::OpenAiChat);
/// assert_eq!(assembler.feed(r#"data: {"choices":[{"delta":{"content":"Charging"#), "");
/// assert_eq!(assembler.feed(" now.\"}}]}\n\n"), "Charging now.");
/// assert_eq!(assembler.finish().unwrap_err().reason, Reason::Dropped);
/// ```
pub struct Assembler {
    format: Format,
    body: Box<dyn Framing>,
    grammar: Box<dyn Grammar>,
    draft: Draft,
    ending: Option<Result<(), Incomplete>>,
}

impl Assembler {
    /// An assembler for one response in `format`.
    pub fn new(format: Format) -> Self {
        fn parts<F, G>() -> (Box<dyn Framing>, Box<dyn Grammar>)
        where
            F: Framing + Default + 'static,
            G: Grammar + Default + 'static,
        {
            (Box::<F>::default(), Box::<G>::default())
        }
        let (body, grammar) = match format {
            Format::OpenAiChat => parts::<Sse, openai_chat::Chat>(),
            Format::OpenAiResponses => parts::<Sse, openai_responses::Responses>(),
            Format::Anthropic => parts::<Sse, anthropic::Messages>(),
            Format::Gemini => parts::<Sse, gemini::Gemini>(),
            Format::Ollama => parts::<Lines, ollama::Ollama>(),
            #[cfg(feature = "bedrock")]
            Format::Bedrock => parts::<EventStream, bedrock::Converse>(),
        };
        Self { format, body, grammar, draft: Draft::default(), ending: None }
    }

    /// Takes the body's next bytes, split anywhere, and returns the text that they add, often none.
    pub fn feed(&mut self, chunk: impl AsRef<[u8]>) -> &str {
        let shown = self.draft.text().len();
        if self.ending.is_none() {
            let progress = self.body.feed(chunk.as_ref(), &mut |frame| match frame.data.trim() {
                "" if frame.name.as_deref() != Some("error") => Ok(Progress::More),
                "[DONE]" if self.grammar.may_stop_here() => Ok(Progress::Whole),
                "[DONE]" => Err(Incomplete::dropped()),
                _ => self.grammar.read(&Event::new(frame)?, &mut self.draft),
            });
            self.ending = match progress {
                Ok(Progress::More) => None,
                ended => Some(ended.map(drop)),
            };
        }
        &self.draft.text()[shown..]
    }

    /// Whether the response is over, safely or not. Further bytes are ignored, so stop reading.
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// The response, once it [has ended](Self::has_ended) or its bytes have stopped.
    pub fn finish(self) -> Result<Reply, Incomplete> {
        self.conclude(None)
    }

    fn conclude(self, broken: Option<Box<dyn Error + Send + Sync>>) -> Result<Reply, Incomplete> {
        let ending = self.ending.unwrap_or_else(|| match broken {
            _ if self.grammar.may_stop_here() => Ok(()),
            Some(error) => Err(self.body.why_unfinished().caused_by(error)),
            None => Err(self.body.why_unfinished()),
        });
        self.draft.conclude(ending)
    }
}

impl fmt::Debug for Assembler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Assembler")
            .field("format", &self.format)
            .field("ending", &self.ending)
            .finish_non_exhaustive()
    }
}

/// Reads a response from a byte stream, such as reqwest's `bytes_stream()`, and gives `on_text` its
/// text as it arrives.
///
/// A transport error before the ending is the `source` of the [`Incomplete`]. A stream that stalls
/// is waited for, so give the HTTP client a read timeout.
///
/// ```
/// use idem::agent::stream::{Format, assemble};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let body = futures_util::stream::iter([
///     r#"data: {"choices":[{"delta":{"tool_calls":[{"id":"call_1","function":{"name":"balance"}}]},"#,
///     r#""finish_reason":"tool_calls"}]}"#,
///     "\n\n",
/// ].map(std::io::Result::Ok));
///
/// let reply = assemble(Format::OpenAiChat, body, |text| print!("{text}")).await?;
/// assert_eq!(reply.all_calls()[0].tool, "balance");
/// # Ok(()) }
/// ```
pub async fn assemble<E: Into<Box<dyn Error + Send + Sync>>>(
    format: Format,
    body: impl Stream<Item = Result<impl AsRef<[u8]>, E>>,
    mut on_text: impl FnMut(&str),
) -> Result<Reply, Incomplete> {
    let mut assembler = Assembler::new(format);
    let mut body = pin!(body);
    while !assembler.has_ended() {
        match body.next().await {
            Some(Ok(chunk)) => match assembler.feed(chunk) {
                "" => {}
                text => on_text(text),
            },
            Some(Err(error)) => return assembler.conclude(Some(error.into())),
            None => break,
        }
    }
    assembler.finish()
}
