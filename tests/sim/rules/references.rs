//! Names that a definition uses, and that would otherwise fail in silence.

use outstation::engine::authority::Vacancy;
use outstation::manifest;
use outstation::model::definition::Definition;
use outstation::model::edit::Namespace;

use super::fleet;
use crate::fleet::name;

fn service(site: &str, prefer: &str) -> String {
    format!("{{kind: service, name: share, site: {site}, run: ok, prefer: [{prefer}]}}")
}

#[test]
fn a_service_prefers_only_nodes_of_its_site() {
    let mut fleet = fleet("{kind: target, name: till, type: till, node: a}");
    for stranger in ["aa", "b", "till"] {
        let refusal = fleet.try_apply("hub", &service("a", &format!("a, {stranger}"))).unwrap_err();
        let reason = format!("the site `a` has no node named `{stranger}`");
        assert!(refusal.contains("Prefer(1)") && refusal.contains(&reason), "{refusal}");
    }
    fleet.apply("hub", &service("planned", "one, two"));
    fleet.apply("hub", &format!("{}\n{{kind: target, name: aa, type: node}}", service("a", "a, aa")));
    fleet.apply("hub", &service("a", "aa, a"));
}

#[test]
fn a_service_prefers_the_node_in_the_place_of_one_that_it_names() {
    let mut fleet = fleet(&service("a", "a"));
    let vacancy = Vacancy { name: name("heir"), sites: Vec::new(), role: None, replaces: Some(name("a")) };
    let seat = fleet.node("hub").seat_for(vacancy).unwrap();
    fleet.join_at("hub", seat);
    fleet.link("hub", "heir");
    fleet.apply("hub", &service("a", "a"));
    let mut charter = fleet.at("heir", |heir| heir.charter()).unwrap();
    let standing = charter.standing.remove(&(Namespace::Service, name("share"))).unwrap().unwrap();
    assert!(matches!(standing.definition, Definition::Service(it) if it.prefer == [name("heir")]));
}

#[test]
fn a_time_zone_is_checked_in_whatever_case_its_property_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.yaml");
    std::fs::write(&path, "{kind: target, name: shop, type: shop, properties: {TimeZone: Europe/Olso}}")
        .unwrap();
    assert!(manifest::load(&[path]).unwrap_err().to_string().contains("did you mean `Europe/Oslo`?"));
}
