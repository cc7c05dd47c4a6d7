//! The examples under config/ do what their comments say.

use std::fs;

use crate::harness::{Node, Sandbox, Site, assert_holds, becomes, eventually, repository};

fn example(path: &str) -> String {
    shell_words::quote(repository("config/examples").join(path).to_str().unwrap()).into_owned()
}

#[test]
fn the_archive_example_packs_verifies_and_reports() {
    let sandbox = Sandbox::new();
    let out = sandbox.run(&format!("run {}", example("archive.yaml"))).exits(0).out;
    assert_holds(&out, "archives=3");
    let work = out.lines().find_map(|line| line.strip_prefix("Working folder: ")).unwrap();
    assert_eq!(sandbox.lines(&format!("{work}/report.txt")).len(), 4);
    let original = fs::read_to_string(repository("config/examples/records/prices/list.csv")).unwrap();
    assert_eq!(sandbox.read(&format!("{work}/restored/prices/list.csv")), original);
}

#[test]
fn the_shop_patch_rolls_out_over_five_nodes_with_one_offline_throughout_the_first_wave() {
    let sandbox = Sandbox::new();
    let hub = sandbox.hub();
    let shops = ["alta", "bergen", "oslo", "tromso"].map(|shop| hub.edge(&format!("edge-{shop}")));
    let [alta, bergen, oslo, tromso] = &shops;
    alta.link().cut();
    hub.ok(&format!("import targets {}", example("shop-patch/shops.csv")));
    hub.ok(&format!("apply {}", example("shop-patch")));
    let run = hub.submit("patch --group shops");

    let approve_on_site = |shop: &Node| {
        becomes(|| shop.column("approvals", "approve_label"), ["Patch now"]);
        shop.ok(&format!("approve {}", shop.column("approvals", "assignment")[0]));
    };
    let version = |shop: &Node, till: &str| {
        fs::read_to_string(shop.data.join(format!("work/{run}/tills/{till}/VERSION")))
            .unwrap()
            .trim()
            .to_owned()
    };
    let has_no_order = |shop: &Node| {
        shop.sync();
        shop.column("runs", "id").is_empty()
    };

    // The canary goes alone, and needs no link once it has its order.
    hub.await_state(&run, "confirm@oslo", "awaiting_approval");
    oslo.link().cut();
    approve_on_site(oslo);
    assert_eq!(oslo.wait(&run), "completed");
    assert_eq!([version(oslo, "oslo-till-1"), version(oslo, "oslo-till-2")], ["2.1"; 2]);
    assert!(has_no_order(bergen) && has_no_order(tromso));
    oslo.link().heal();

    // Half of the first wave is enough, and the silent shop is not taken for a failure.
    hub.await_state(&run, "confirm@bergen", "awaiting_approval");
    assert_eq!(version(bergen, "bergen-till-1"), "2.0");
    assert!(has_no_order(tromso));
    approve_on_site(bergen);
    approve_on_site(tromso);
    assert_eq!(version(bergen, "bergen-till-1"), "2.1");
    assert_eq!(hub.assignment(&run, "backup@alta-till-1")["state"], "pending");
    assert_holds(hub.ok("why alta"), "waits for edge-alta");

    // The old till fails its self-test, and gets its backup again.
    hub.await_state(&run, "undo@tromso-till-2", "completed");
    assert_eq!(tromso.wait(&run), "failed");
    assert_eq!([version(tromso, "tromso-till-1"), version(tromso, "tromso-till-2")], ["2.1", "2.0"]);
    assert_holds(&hub.assignment(&run, "install@tromso-till-2")["tail"], "does not support the model T1");

    alta.link().heal();
    approve_on_site(alta);
    assert_eq!(hub.wait(&run), "failed");
    assert_eq!(version(alta, "alta-till-1"), "2.1");
    let assignments = hub.assignments(&run);
    let count = |step: &str, state: &str| {
        assignments.iter().filter(|it| it["step"] == step && it["state"] == state).count()
    };
    assert_eq!(
        [count("install", "completed"), count("undo", "completed"), count("undo", "skipped")],
        [5, 1, 5]
    );
    assert!(assignments.iter().all(|it| it["attempts"].as_u64() <= Some(1)));
}

#[test]
fn the_ledger_takes_every_sale_through_a_failover() {
    let mut site = Site::of_three();
    site.hub.kill();
    // The example's port may be taken on this machine.
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let manifest = fs::read_to_string(repository("config/examples/ledger.yaml")).unwrap();
    site.nodes[0].apply(&manifest.replace("19418", &port.to_string()));
    let shown = |site: &Site, asked: usize| site.nodes[asked].json("service show ledger");
    eventually("it is held", || shown(&site, 0)["holder"].is_string());
    let holder = Site::index(shown(&site, 0)["holder"].as_str().unwrap());
    let till = (holder + 1) % 3;
    site.nodes[till].sync();
    let run = site.nodes[till].submit("book-sales");
    eventually("sales are booked", || site.nodes[till].ok(&format!("logs {run}")).contains("booked 2"));
    site.cut_power(holder);
    assert_eq!(site.nodes[till].wait(&run), "completed");
    assert!(shown(&site, till)["history"].as_array().unwrap().len() > 1);
    let mut git = std::process::Command::new("git");
    git.arg("--git-dir").arg(site.sandbox.path("ledger/sales.git")).args(["rev-list", "--count", &run]);
    assert_eq!(git.output().unwrap().stdout, b"100\n");
}
