//! Headless Chromium, driven by its DevTools protocol over a pipe.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::wait::until;

const START: &str = "exec timeout 300 chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
                     --window-size=1280,900 --remote-debugging-pipe --user-data-dir=\"$0\" 3<&0 4>&1 >/dev/null 2>&1";

/// One tab, in the network namespace of the thread that starts it.
pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<String>,
    last_id: u64,
    /// What to type into the next prompts for a password. Any further prompt is cancelled.
    passwords: VecDeque<String>,
    pub prompts: usize,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let home = TempDir::new().unwrap();
        let mut command = Command::new("sh");
        let mut child =
            command.args(["-c", START]).arg(home.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, replies, session: None, last_id: 0, passwords: VecDeque::new(), prompts: 0, _home: home };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let session =
            browser.call("Target.attachToTarget", json!({"targetId": tab, "flatten": true}))["sessionId"].take();
        browser.session = session.as_str().map(String::from);
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser
    }

    fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        self.session.iter().for_each(|session| message["sessionId"] = json!(session));
        write!(self.child.stdin.as_ref().unwrap(), "{message}\0").unwrap();
        self.last_id
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended during {method}");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            let request = message["params"]["requestId"].take();
            match message["method"].as_str() {
                Some("Fetch.requestPaused") => _ = self.send("Fetch.continueRequest", json!({"requestId": request})),
                Some("Fetch.authRequired") => self.answer_prompt(request),
                _ if message["id"] == id => return message["result"].take(),
                _ => {}
            }
        }
    }

    fn answer_prompt(&mut self, request: Value) {
        self.prompts += 1;
        let typed = |password| json!({"response": "ProvideCredentials", "username": "anyone", "password": password});
        let answer = self.passwords.pop_front().map_or(json!({"response": "CancelAuth"}), typed);
        self.send("Fetch.continueWithAuth", json!({"requestId": request, "authChallengeResponse": answer}));
    }

    pub fn will_type(&mut self, passwords: &[&str]) {
        self.passwords = passwords.iter().map(|password| (*password).into()).collect();
        self.call("Fetch.enable", json!({"handleAuthRequests": true}));
    }

    /// Returns once the page and its script have loaded.
    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
        until("a loaded page", || self.run("document.readyState"), |state| state == "complete");
    }

    /// The value of a JavaScript expression, or null if it throws.
    pub fn run(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"]
            .take()
    }

    /// The visible text of the first element that matches, with its white space made single blanks.
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.run(&format!("document.querySelector({}).innerText", json!(selector)));
        text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Waits until that text has `words`, with no reload.
    #[track_caller]
    pub fn await_text(&mut self, selector: &str, words: &str) -> String {
        until(words, || self.text(selector), |text| text.contains(words))
    }
}

/// Chromium ends when its pipe is closed, which waiting for it does.
impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
