//! A downstream service that lists what really reached it.

use std::sync::Mutex;

use idem::Class;

pub type Sent = Result<String, Fault>;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Idem(#[from] idem::Error),
    #[error("the reply was lost")]
    LostReply,
    #[error("the card was declined")]
    Declined,
    #[error("the connection was refused")]
    Unreachable,
}

pub fn classify(fault: &Fault) -> Class {
    match fault {
        Fault::Declined => Class::FailedWithCode("card_declined".to_owned()),
        Fault::Unreachable => Class::NotApplied,
        Fault::Idem(_) | Fault::LostReply => Class::Unknown,
    }
}

pub struct Bank {
    /// Starts each receipt, so that a stored one cannot be taken for a new one.
    era: &'static str,
    /// Each with its provider key.
    requests: Mutex<Vec<(String, String)>>,
    fault: Mutex<Option<(&'static str, Fault)>>,
}

impl Bank {
    pub fn new(era: &'static str) -> Self {
        Self { era, requests: Mutex::default(), fault: Mutex::default() }
    }

    /// Fails `request` the next time that it is sent.
    pub fn fail(&self, request: &'static str, fault: Fault) {
        *self.fault.lock().unwrap() = Some((request, fault));
    }

    pub fn send(&self, request: String) -> Sent {
        let mut requests = self.requests.lock().unwrap();
        requests.push((request.clone(), idem::current()?.provider_key()));
        if let Some((_, fault)) = self.fault.lock().unwrap().take_if(|(at, _)| *at == request) {
            return Err(fault);
        }
        let number = requests.iter().filter(|(earlier, _)| *earlier == request).count();
        Ok(format!("{}: {request} #{number}", self.era))
    }

    pub fn find(&self, request: &str, provider_key: &str) -> Option<String> {
        let wanted = (request.to_owned(), provider_key.to_owned());
        self.requests().contains(&wanted).then(|| format!("{}: {request} found", self.era))
    }

    pub fn requests(&self) -> Vec<(String, String)> {
        self.requests.lock().unwrap().clone()
    }
}
