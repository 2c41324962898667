//! A broker whose answers to fetches are damaged on the way.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hybrid_source::Source;
use hybrid_source_connectors::{KafkaSource, KafkaStop};
use hybrid_source_testkit::kafka::{Broker, Topic};

use crate::orders::{assert_exact, fill};
use crate::support::*;

const FETCH: [u8; 2] = [0, 1];
const METADATA: [u8; 2] = [0, 3];

/// Changes an answer, which begins with its length.
type Spoil = fn(&mut Vec<u8>);

fn frame(socket: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    socket.read_exact(&mut frame)?;
    frame.resize(4 + u32::from_be_bytes(frame[..4].try_into().unwrap()) as usize, 0);
    socket.read_exact(&mut frame[4..]).map(|()| frame)
}

/// Stands in front of the topic's broker, and spoils its first `times` answers to fetches. Gives its address.
fn relay(topic: &Topic, spoil: Spoil, times: usize) -> String {
    let (listener, broker) = (TcpListener::bind("127.0.0.1:0").unwrap(), topic.broker().address().to_owned());
    let (address, spoiled) = (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
    let named = |port: u16| [&b"127.0.0.1\0\0"[..], &port.to_be_bytes()].concat();
    let (its, ours) = (named(broker.rsplit(':').next().unwrap().parse().unwrap()), named(address.port()));
    let serve = move |mut client: TcpStream| -> std::io::Result<()> {
        let mut broker = TcpStream::connect(&broker)?;
        loop {
            let request = frame(&mut client)?;
            broker.write_all(&request)?;
            let mut answer = frame(&mut broker)?;
            if request[4..6] == METADATA {
                let place = answer.windows(its.len()).position(|bytes| bytes == its).unwrap();
                answer[place..place + ours.len()].copy_from_slice(&ours);
            }
            if request[4..6] == FETCH && spoiled.fetch_add(1, Ordering::Relaxed) < times {
                spoil(&mut answer);
                return client.write_all(&answer);
            }
            client.write_all(&answer)?;
        }
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(client));
        }
    });
    address.to_string()
}

fn source(topic: &Topic, address: String) -> KafkaSource {
    KafkaSource::builder(address).topic(topic.name()).stop(KafkaStop::latest()).build().unwrap()
}

const CUT_SHORT: Spoil = |answer| answer.truncate(answer.len() / 2);
/// In the place of the number of topics.
const HUGE_COUNT: Spoil = |answer| answer[19..24].copy_from_slice(&[0xff, 0xff, 0xff, 0xff, 0x0f]);
const HUGE_LENGTH: Spoil = |answer| answer[..4].fill(0x7f);
const FOR_ANOTHER: Spoil = |answer| answer[4] ^= 1;

#[tokio::test]
async fn a_job_goes_on_exactly_after_some_bad_answers() {
    let topic = Broker::embedded().topic("orders", 2);
    fill(&topic, 50);
    for spoil in [CUT_SHORT, HUGE_COUNT, FOR_ANOTHER] {
        assert_exact(&read_all(source(&topic, relay(&topic, spoil, 3))).await.unwrap(), 2, 0..50);
    }
}

#[tokio::test]
async fn answers_that_stay_bad_end_the_job_with_their_fault() {
    let topic = Broker::embedded().topic("orders", 1);
    fill(&topic, 50);
    let error_with = async |spoil| {
        let job = source(&topic, relay(&topic, spoil, usize::MAX)).stream().retry_for(std::time::Duration::ZERO);
        read_until(&mut job.start().await.unwrap(), &mut Vec::new(), 1).await.unwrap_err()
    };
    let errors = futures::future::join_all([CUT_SHORT, HUGE_COUNT, HUGE_LENGTH, FOR_ANOTHER].map(error_with)).await;
    let faults = ["closed the connection", "limit of 2 million", "past the limit of 268435456", "for another request"];
    errors.iter().zip(faults).for_each(|(error, fault)| assert_says(error, &["127.0.0.1", fault]));
}
