//! The event that ends an application's own stream, and its reader.

use std::fmt;

use idem_core::Turn;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};
use sse_core::{SseDecoder, SseEvent};

use super::framing::sse::decoder;
use super::incomplete::Reason;
use crate::call::{Status, ToolResult};

/// The last event of a turn's stream, sent after its tools were dispatched.
///
/// It prints as a whole server-sent event, and serialises as that event's data. It holds no
/// arguments, results or error text.
///
/// ```
/// use idem::agent::stream::{Ending, Marker, MarkerReader};
///
/// let turn = idem::open("memory:")?.turn("conversation-42", "message-7")?;
/// let event = Marker::finished(&turn, []).to_string();
///
/// let mut reader = MarkerReader::new("conversation-42", "message-7");
/// reader.feed(event);
/// assert!(matches!(reader.finish(), Ending::Finished { .. }));
/// # Ok::<(), idem::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    conversation: String,
    turn: String,
    #[serde(flatten)]
    ending: Ending,
}

/// How a turn's stream ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "ending", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// The turn finished. Its calls may still have failed, or be in doubt.
    #[non_exhaustive]
    Finished {
        /// The calls that were dispatched.
        calls: Vec<CallStatus>,
    },
    /// The model's last response did not end safely, and none of that response's calls ran.
    #[non_exhaustive]
    Incomplete {
        /// Why.
        reason: Reason,
        /// The calls that earlier responses of this attempt made.
        calls: Vec<CallStatus>,
    },
    /// No marker arrived, so tools may or may not have run.
    /// [`Ledger::recap`](idem_core::Ledger::recap) says which did.
    Dropped,
}

/// One call in a [`Marker`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallStatus {
    /// The call's id.
    pub id: String,
    /// The tool's name, as the model wrote it.
    pub tool: String,
    /// What became of the call. A status from a later version of idem reads as `Unknown`.
    #[serde(deserialize_with = "status_or_unknown")]
    pub status: Status,
}

fn status_or_unknown<'de, D: Deserializer<'de>>(from: D) -> Result<Status, D::Error> {
    let status: Result<_, D::Error> =
        Status::deserialize(String::deserialize(from)?.into_deserializer());
    Ok(status.unwrap_or(Status::Unknown))
}

impl Marker {
    /// The event's name.
    pub const EVENT: &str = "idem.turn_end";

    /// The turn finished. `results` are those of all its steps.
    pub fn finished<'a>(turn: &Turn, results: impl IntoIterator<Item = &'a ToolResult>) -> Self {
        Self::new(turn, Ending::Finished { calls: statuses(results) })
    }

    /// The turn stopped at a response that did not end safely. `results` are those of the steps before.
    pub fn incomplete<'a>(
        turn: &Turn,
        reason: Reason,
        results: impl IntoIterator<Item = &'a ToolResult>,
    ) -> Self {
        Self::new(turn, Ending::Incomplete { reason, calls: statuses(results) })
    }

    fn new(turn: &Turn, ending: Ending) -> Self {
        Self { conversation: turn.conversation().to_owned(), turn: turn.id().to_owned(), ending }
    }
}

fn statuses<'a>(results: impl IntoIterator<Item = &'a ToolResult>) -> Vec<CallStatus> {
    let status = |result: &ToolResult| CallStatus {
        id: result.call_id.clone(),
        tool: result.tool.clone(),
        status: result.status,
    };
    results.into_iter().map(status).collect()
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Compact JSON escapes CR and LF, the only characters that frame an event.
        let data = serde_json::to_string(self).map_err(|_| fmt::Error)?;
        write!(f, "event: {}\ndata: {data}\n\n", Self::EVENT)
    }
}

/// Watches an application's stream for one turn's [`Marker`], with no I/O of its own.
///
/// It passes over every other event, other turns' markers, and a marker that it cannot read.
#[derive(Debug)]
pub struct MarkerReader {
    conversation: String,
    turn: String,
    decoder: SseDecoder,
    ending: Option<Ending>,
}

impl MarkerReader {
    /// A reader for the stream of this turn.
    pub fn new(conversation: impl Into<String>, turn: impl Into<String>) -> Self {
        Self {
            conversation: conversation.into(),
            turn: turn.into(),
            decoder: decoder(),
            ending: None,
        }
    }

    /// Takes the stream's next bytes, split anywhere.
    pub fn feed(&mut self, chunk: impl AsRef<[u8]>) {
        let mut bytes = chunk.as_ref();
        while self.ending.is_none()
            && let Some(event) = self.decoder.next(&mut bytes)
        {
            if let Ok(SseEvent::Message(message)) = event
                && message.event == Marker::EVENT
                && let Ok(marker) = serde_json::from_str::<Marker>(&message.data)
                && (&marker.conversation, &marker.turn) == (&self.conversation, &self.turn)
            {
                self.ending = Some(marker.ending);
            }
        }
    }

    /// Whether the marker has arrived. Further bytes are ignored, so stop reading.
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// How the stream ended, once it [has](Self::has_ended) or its bytes have stopped.
    pub fn finish(self) -> Ending {
        self.ending.unwrap_or(Ending::Dropped)
    }
}
