//! A Blob service for what Azurite cannot do: small and empty pages, Data Lake directories, throttling, changes at a
//! chosen moment, tokens, and counting requests.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use percent_encoding::percent_decode_str;

const MODIFIED: &str = "Fri, 01 Jan 2027 00:00:00 GMT";

pub struct Request {
    /// Decoded. For a blob it is its name.
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HashMap<String, String>,
    pub body: String,
}

pub type Reply = (u16, String, Vec<u8>);
type Blobs = BTreeMap<String, (u32, Option<Vec<u8>>)>;
type Interference = Box<dyn FnMut(&Request, &mut Store) -> Option<Reply> + Send>;

#[derive(Default)]
pub struct Store {
    /// Each with its version. A directory has no content.
    blobs: Blobs,
    versions: u32,
    pub page_size: usize,
    pub requests: Vec<Request>,
    /// The next request for this blob gets no answer, on a connection that stays open.
    pub stalls: Option<String>,
    interference: Option<Interference>,
}

pub fn refusal(status: u16, code: &str) -> Option<Reply> {
    Some((status, format!("x-ms-error-code: {code}\r\n"), Vec::new()))
}

impl Request {
    pub fn is_listing(&self) -> bool {
        self.query.contains_key("comp")
    }
}

impl Store {
    pub fn put(&mut self, name: &str, content: impl Into<Vec<u8>>) {
        self.versions += 1;
        self.blobs.insert(name.into(), (self.versions, Some(content.into())));
    }

    pub fn put_directory(&mut self, name: &str) {
        self.blobs.insert(name.into(), (0, None));
    }

    pub fn delete(&mut self, name: &str) {
        self.blobs.remove(name);
    }

    /// Sees each request first, and may answer it.
    pub fn interfere(&mut self, interference: impl FnMut(&Request, &mut Store) -> Option<Reply> + Send + 'static) {
        self.interference = Some(Box::new(interference));
    }

    /// The listings and the reads since the last call.
    pub fn counts(&mut self) -> (usize, usize) {
        let (listings, reads): (Vec<_>, Vec<_>) = self.requests.drain(..).partition(Request::is_listing);
        (listings.len(), reads.len())
    }

    fn answer(&mut self, request: Request) -> Reply {
        let mut interference = self.interference.take();
        let reply = interference.as_mut().and_then(|interfere| interfere(&request, self));
        self.interference = interference;
        let reply =
            reply.unwrap_or_else(|| if request.is_listing() { self.list(&request.query) } else { self.get(&request) });
        self.requests.push(request);
        reply
    }

    /// In a Data Lake account's order, where a slash comes before all else. After each full page comes an empty one.
    fn list(&self, query: &HashMap<String, String>) -> Reply {
        let [prefix, marker, delimiter] =
            ["prefix", "marker", "delimiter"].map(|key| query.get(key).map_or("", String::as_str));
        let mut names: Vec<&str> = (self.blobs.keys().filter(|name| name.starts_with(prefix)))
            .map(|name| {
                name[prefix.len()..]
                    .find('/')
                    .filter(|_| !delimiter.is_empty())
                    .map_or(&name[..], |slash| &name[..=prefix.len() + slash])
            })
            .collect();
        names.sort_by_key(|name| name.replace('/', "\0"));
        names.dedup();
        let from = marker.trim_end_matches('+').parse().unwrap_or(0).min(names.len());
        let to = if marker.ends_with('+') { from } else { names.len().min(from + self.page_size) };
        let entry = |name: &&str| match (quick_xml::escape::escape(*name), self.blobs.get(*name)) {
            (name, None) => format!("<BlobPrefix><Name>{name}</Name></BlobPrefix>"),
            (name, Some((version, content))) => format!(
                "<Blob><Name>{name}</Name><Properties><Last-Modified>{MODIFIED}</Last-Modified><Etag>0x{version}</Etag>\
                 <ResourceType>{}</ResourceType><Content-Length>{}</Content-Length></Properties>\
                 <Metadata><Name>not a name</Name></Metadata></Blob>",
                if content.is_some() { "file" } else { "directory" },
                content.as_ref().map_or(0, Vec::len)
            ),
        };
        let entries: String = names[from..to].iter().map(entry).collect();
        let next = if to == names.len() { String::new() } else { format!("{to}{}", if to > from { "+" } else { "" }) };
        let xml = format!(
            "\u{feff}<?xml version=\"1.0\"?><EnumerationResults><Blobs>{entries}</Blobs><NextMarker>{next}</NextMarker></EnumerationResults>"
        );
        (200, String::new(), xml.into_bytes())
    }

    fn get(&self, request: &Request) -> Reply {
        let Some((version, Some(content))) = self.blobs.get(&request.path) else {
            return refusal(404, "BlobNotFound").unwrap();
        };
        let etag = format!("\"0x{version}\"");
        let headers = format!("ETag: {etag}\r\nLast-Modified: {MODIFIED}\r\n");
        let range = request.headers.get("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
        match range.map(|(first, last)| (first.parse().unwrap(), content.len().min(last.parse::<usize>().unwrap() + 1)))
        {
            _ if request.headers.get("if-match").is_some_and(|wanted| *wanted != etag) => {
                refusal(412, "ConditionNotMet").unwrap()
            }
            None => (200, headers, content.clone()),
            Some((from, to)) if from >= to => refusal(416, "InvalidRange").unwrap(),
            Some((from, to)) => (
                206,
                format!("{headers}Content-Range: bytes {from}-{}/{}\r\n", to - 1, content.len()),
                content[from..to].into(),
            ),
        }
    }
}

pub struct MockStorage {
    pub url: String,
    store: Arc<Mutex<Store>>,
}

impl MockStorage {
    /// It has the container `c` of the account `mock`.
    pub fn start() -> Self {
        let (listener, store) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            Arc::new(Mutex::new(Store { page_size: 5000, ..Store::default() })),
        );
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), store: store.clone() };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let store = store.clone();
                std::thread::spawn(move || converse(&socket, &store));
            }
        });
        mock
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    pub fn connection_string(&self) -> String {
        format!("AccountName=mock;AccountKey=a2V5;BlobEndpoint={}/mock", self.url)
    }

    pub fn source(&self) -> String {
        format!("lake = 'az://c'\nstorage = '{}'", self.connection_string())
    }
}

fn converse(mut socket: &TcpStream, store: &Mutex<Store>) -> Option<()> {
    let mut reader = BufReader::new(socket);
    loop {
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let target = head.first()?.split(' ').nth(1)?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers: HashMap<String, String> = head[1..]
            .iter()
            .filter_map(|line| line.split_once(": "))
            .map(|(name, value)| (name.to_lowercase(), value.into()))
            .collect();
        let mut body = String::new();
        reader
            .by_ref()
            .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
            .read_to_string(&mut body)
            .ok()?;
        let path = percent_decode_str(path.trim_start_matches("/mock/c/")).decode_utf8_lossy().into_owned();
        let request = Request {
            path,
            query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            headers,
            body,
        };
        if store.lock().stalls.take_if(|blob| *blob == request.path).is_some() {
            continue;
        }
        let (status, headers, body) = store.lock().answer(request);
        socket
            .write_all(
                &[format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n{headers}\r\n", body.len()).as_bytes(), &body]
                    .concat(),
            )
            .ok()?;
    }
}
