//! What can go wrong, and how often.

macro_rules! faults {
    ($($fault:ident: $name:literal, $storm:literal, $assumed:literal per $occasion:literal;)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Fault { $($fault,)* }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$fault,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$fault => $name,)* }
            }

            /// Its chance in a storm of middling severity, in which the promises are checked.
            pub fn storm_chance(self) -> f64 {
                match self { $(Self::$fault => $storm,)* }
            }

            /// Its chance when error rates are measured.
            pub fn assumed_chance(self) -> f64 {
                match self { $(Self::$fault => $assumed,)* }
            }

            /// What gives it one chance to strike.
            pub fn occasion(self) -> &'static str {
                match self { $(Self::$fault => $occasion,)* }
            }
        }
    };
}

faults! {
    Refusal: "refusal", 0.12, 0.02 per "request";
    Decline: "decline", 0.06, 0.0 per "request";
    LostRequest: "lost request", 0.06, 0.01 per "request";
    LateCommit: "late commit", 0.06, 0.005 per "request";
    LostReply: "lost reply", 0.08, 0.02 per "request";
    ErrorAfterEffect: "error after the effect", 0.04, 0.005 per "request";
    SlowReply: "slow reply", 0.15, 0.02 per "request";
    FailedVerify: "failed verify", 0.1, 0.0 per "lookup";
    FailureBeforeCommit: "store failure before a commit", 0.03, 0.001 per "command";
    FailureAfterCommit: "store failure after a commit", 0.03, 0.001 per "command";
    CommandSentTwice: "command applied twice", 0.03, 0.001 per "command";
    ClockJump: "clock jump", 0.05, 0.0 per "ten seconds";
    Crash: "crash", 0.015, 0.005 per "side of a command or a step";
    Stall: "stall", 0.015, 0.001 per "side of a command or a step";
    CrashBeforeAcknowledging: "crash between saving and acknowledging", 0.03, 0.0 per "step";
    LostHostReply: "lost reply from the HTTP host", 0.08, 0.005 per "request to it";
    Cancellation: "cancellation", 0.08, 0.01 per "step";
    SilentTimeout: "no cancellation from an MCP client", 0.5, 0.5 per "step that it gives up";
    DroppedStream: "dropped stream", 0.1, 0.03 per "step";
    GivingUp: "giving up", 0.3, 0.3 per "step with an error";
    // Never in a storm, whose task has to be finished.
    Abandonment: "no \"try again\"", 0.0, 0.1 per "giving up";
    ConcurrentAttempt: "concurrent attempt", 0.3, 0.01 per "delivery";
    LostAcknowledgement: "redelivery of a finished task", 0.4, 0.02 per "finish";
    NewTurnAfterCrash: "retry under a new turn id", 0.5, 0.1 per "crash";
    Rewording: "rewording", 0.4, 0.3 per "call";
}
