//! A real Redis on loopback, for one test.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use redis::{Client, Cmd, Connection, ToRedisArgs};
use tempfile::TempDir;

pub(crate) struct Server {
    port: u16,
    folder: TempDir,
    running: Option<(Child, Connection)>,
}

impl Server {
    pub(crate) fn new() -> Self {
        for _ in 0..5 {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let mut server = Self { port, folder: tempfile::tempdir().unwrap(), running: None };
            if server.try_start() {
                return server;
            }
        }
        panic!("redis-server does not start");
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// False if another process has taken the port. Its socket file shows that this one has started.
    fn try_start(&mut self) -> bool {
        let (socket, mut command) = (self.folder.path().join("socket"), Command::new("redis-server"));
        drop(std::fs::remove_file(&socket));
        command
            .args(["--bind", "127.0.0.1", "--save", "", "--port", &self.port.to_string(), "--unixsocket"])
            .arg(&socket);
        let mut child = command.current_dir(&self.folder).stdout(Stdio::null()).spawn().expect("install redis-server");
        let deadline = Instant::now() + Duration::from_secs(30);
        while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            let connection = Client::open(format!("unix://{}", socket.display())).unwrap().get_connection();
            if let Ok(mut connection) = connection
                && redis::cmd("DBSIZE").exec(&mut connection).is_ok()
            {
                self.running = Some((child, connection));
                return true;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        drop(child.kill());
        child.wait().unwrap();
        false
    }

    pub(crate) fn start(&mut self) {
        // Another test's client may have the port for a moment.
        assert!((0..50).any(|_| self.try_start()), "redis-server does not start again");
    }

    pub(crate) fn stop(&mut self) {
        self.call("SAVE", &[] as &[&str]);
        self.kill();
    }

    fn kill(&mut self) {
        if let Some((mut child, _)) = self.running.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub(crate) fn call(&mut self, name: &str, arguments: impl ToRedisArgs) {
        self.call_all([redis::cmd(name).arg(arguments).clone()]);
    }

    pub(crate) fn call_all(&mut self, commands: impl IntoIterator<Item = Cmd>) {
        let mut all = redis::pipe();
        commands.into_iter().for_each(|command| _ = all.add_command(command));
        all.exec(&mut self.running.as_mut().unwrap().1).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
