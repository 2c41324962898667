//! Runs Apache Kafka on loopback for tests in other languages: prints its address, and stops it when standard input ends.
//!
//! An argument is a property as `key=value`, or a listener as `NAME:PROTOCOL`, whose address is printed after the first.

use hybrid_source_testkit::kafka::{Broker, BrokerOptions};

fn main() -> std::io::Result<()> {
    let (mut options, mut listeners) = (BrokerOptions::new(), Vec::new());
    for argument in std::env::args().skip(1) {
        if let Some((key, value)) = argument.split_once('=') {
            options = options.property(key, value);
        } else if let Some((name, protocol)) = argument.split_once(':') {
            options = options.listener(name, protocol);
            listeners.push(name.to_owned());
        }
    }
    let broker = Broker::real_private(options);
    let others = listeners.iter().map(|name| broker.listener_address(name));
    println!("{}", Vec::from_iter([broker.address()].into_iter().chain(others)).join(" "));
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop)
}
