//! The main job from end to end: a view on Azurite, a foreign table on it, and a table that follows its events.

use crate::support::azurite::Container;
use crate::support::broker::{self, Queue, as_cloud_event, event};
use crate::support::postgres::Database;
use crate::support::proxy::Proxy;
use crate::support::*;

fn subscription(url: &str, view: &str) -> String {
    format!("[subscriptions.s_{view}]\nview = 's.{view}'\ntarget = '{url}'\ntable = 't_{view}'\n")
}

#[test]
fn patients_are_queried_in_place_and_followed_into_a_table() {
    let (project, container, database, queue) =
        (Project::new(), Container::new(), Database::new(), Queue("filechanges".into()));
    let sample = |path: &str| std::fs::read_to_string(repository().join("samples/lake/fhir").join(path)).unwrap();
    let (first, second, third) = ("2026/patient-p1.json", "2026/patient-p2.json", "2027/patient-p3.json");
    for path in [first, second] {
        container.put(&format!("FHIR/{path}"), sample(path));
    }
    project.write("views/patient.view", PATIENT_VIEW);
    let source = format!("{}\nservicebus = '{}'", container.source(), broker::connection_string(broker::port()));
    project.configure(
        &source,
        &format!("[users.hana]\npassword = 'open'\nviews = ['s.*']\n{}", subscription(&database.url(), "patient")),
    );
    let agent = project.serve();
    agent.logs("receiving events");

    database.import(agent.port(), "hana", "open");
    let p1 = "p1|urn:example:clinic|female|1974-12-25|2026/patient-p1.json|0";
    let p2 = "p2|urn:example:clinic|male|1988-03-09|2026/patient-p2.json|0";
    let p3 = "p3|urn:example:clinic|other||2027/patient-p3.json|0";
    let both_show = |rows: &[&str]| {
        assert_eq!(database.sql("SELECT * FROM lake.patient ORDER BY id"), rows);
        eventually(rows, || database.try_sql("SELECT * FROM t_patient ORDER BY id"));
    };
    both_show(&[p1, p2]);

    container.put(&format!("FHIR/{third}"), sample(third));
    queue.send([event(&container, "BlobCreated", third, None)]);
    both_show(&[p1, p2, p3]);

    container.put(&format!("FHIR/{first}"), sample(first).replace("female", "unknown"));
    queue.send([as_cloud_event(event(&container, "BlobCreated", first, None))]);
    let p1 = &p1.replace("female", "unknown");
    both_show(&[p1, p2, p3]);

    container.delete(&format!("FHIR/{second}"));
    queue.send([event(&container, "BlobDeleted", second, None)]);
    both_show(&[p1, p3]);

    let key =
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 't_patient'::regclass AND contype = 'p'";
    assert_eq!(database.sql(key), ["PRIMARY KEY (_file, _row)"]);
}

/// A subscription on Azurite, whose broker and target can each be taken away.
struct Followed {
    project: Project,
    container: Container,
    database: Database,
    queue: Queue,
    broker: Proxy,
    target: Proxy,
}

impl Followed {
    fn new(files: &[&str]) -> Self {
        let queue = Queue(unique_name());
        let project = Project::with_view(ID_VIEW.replace("filechanges", &queue.0));
        let (container, database) = (Container::new(), Database::new());
        let (broker, target) = (Proxy::before(broker::port()), Proxy::before(Database::port()));
        let source = format!("{}\nservicebus = '{}'", container.source(), broker::connection_string(broker.port));
        project.configure(&source, &subscription(&database.url_by(target.port), "t"));
        let followed = Self { project, container, database, queue, broker, target };
        files.iter().for_each(|path| followed.put(path, "1"));
        followed
    }

    /// Returns once no listing is under way, so that only events can change the table.
    fn serve(&self) -> Agent {
        let agent = self.project.serve();
        agent.logs("receiving events");
        self.project.run(&["sync"]).succeeds();
        agent
    }

    fn put(&self, path: &str, id: &str) {
        self.container.put(&format!("FHIR/{path}"), document(id));
    }

    fn rename(&self, from: &str, to: &str) {
        self.put(to, "1");
        self.container.delete(&format!("FHIR/{from}"));
    }

    fn announce(&self, kind: &str, path: &str, old_path: Option<&str>) {
        self.queue.send([event(&self.container, kind, path, old_path)]);
    }

    #[track_caller]
    fn shows(&self, rows: &[&str]) {
        eventually(rows, || self.database.try_sql("SELECT _file || '=' || id FROM t_t ORDER BY _file"));
    }
}

#[test]
fn renames_and_directory_events_are_followed() {
    let lake = Followed::new(&["a/1", "a/2 #%41+🙂", "a-b/3", "x"]);
    let _agent = lake.serve();

    lake.database.sql(
        "CREATE TABLE seen (transaction bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO seen VALUES (txid_current()); RETURN NULL; END';
         CREATE TRIGGER note AFTER INSERT OR DELETE ON t_t FOR EACH ROW EXECUTE FUNCTION note()",
    );
    lake.rename("x", "y");
    lake.announce("BlobRenamed", "y", Some("x"));
    lake.shows(&["a-b/3=1", "a/1=1", "a/2 #%41+🙂=1", "y=1"]);
    assert_eq!(lake.database.sql("SELECT count(*), count(DISTINCT transaction) FROM seen"), ["2|1"]);

    lake.rename("a/1", "b/1");
    lake.rename("a/2 #%41+🙂", "b/2 #%41+🙂");
    lake.announce("DirectoryRenamed", "b", Some("a"));
    lake.shows(&["a-b/3=1", "b/1=1", "b/2 #%41+🙂=1", "y=1"]);

    lake.put("b/2 #%41+🙂", "2");
    lake.announce("BlobCreated", "b/2 #%41+🙂", None);
    lake.container.delete("FHIR/a-b/3");
    lake.announce("DirectoryDeleted", "a-b", None);
    lake.shows(&["b/1=1", "b/2 #%41+🙂=2", "y=1"]);
}

#[test]
fn an_event_only_says_where_to_look() {
    let lake = Followed::new(&["kept"]);
    lake.container.put("outside", document("secret"));
    let agent = lake.serve();

    lake.queue.send(["not an event", "{}"]);
    lake.announce("BlobDeleted", "kept", None);
    lake.announce("BlobCreated", "never there", None);
    lake.announce("BlobCreated", "../outside", None);
    lake.announce("SomethingNew", "kept", None);
    // More than the credit that the receiver gives at once.
    lake.put("last", "1");
    let repeats = std::iter::repeat_n(event(&lake.container, "BlobCreated", "kept", None), 1200);
    lake.queue.send(repeats.chain([event(&lake.container, "BlobCreated", "last", None)]));
    lake.shows(&["kept=1", "last=1"]);
    assert_eq!(agent.log().matches("dead-letter queue").count(), 2);

    lake.project.run(&["sync"]).succeeds();
    drop(agent);
    assert_eq!(lake.queue.drain(), 0, "every message is settled");
}

#[test]
fn what_happens_while_the_broker_the_target_or_the_agent_is_away_is_caught_up() {
    let lake = Followed::new(&["a", "b"]);
    let agent = lake.serve();

    lake.broker.set_up(false);
    agent.logs("cannot receive");
    lake.put("a", "2");
    lake.broker.set_up(true);
    lake.shows(&["a=2", "b=1"]);

    lake.target.set_up(false);
    lake.put("b", "3");
    lake.announce("BlobCreated", "b", None);
    agent.logs("cannot connect to PostgreSQL");
    lake.target.set_up(true);
    lake.shows(&["a=2", "b=3"]);
    assert!(!agent.log().contains("secretkey") && !agent.log().contains("p%40ss"));

    drop(agent);
    std::fs::remove_dir_all(lake.project.path(".lakeview")).unwrap();
    lake.rename("a", "c");
    let _agent = lake.project.serve();
    lake.shows(&["b=3", "c=1"]);
}

#[test]
fn a_missing_container_deletes_no_row() {
    let lake = Followed::new(&["a"]);
    let agent = lake.serve();
    lake.container.delete_container();
    lake.announce("BlobDeleted", "a", None);
    agent.logs("has no container");
    lake.shows(&["a=1"]);
}

#[test]
fn a_second_agent_takes_the_table_and_the_queue_from_the_first() {
    let lake = Followed::new(&["a"]);
    let first = lake.serve();
    let elsewhere = Project::with_view(ID_VIEW.replace("filechanges", &lake.queue.0));
    elsewhere.write("lakeview.toml", std::fs::read(lake.project.path("lakeview.toml")).unwrap());
    let _second = elsewhere.serve();
    first.logs("no longer receiving");

    lake.put("a", "2");
    lake.announce("BlobCreated", "a", None);
    lake.shows(&["a=2"]);
    lake.project.run(&["sync"]).fails_saying(&["another lakeview has taken over"]);
}
