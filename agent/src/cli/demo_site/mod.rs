//! A simulated pump station behind a real Modbus TCP server, and the config that reads it.

mod plant;

use std::future::{Ready, ready};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use tokio::net::TcpListener;
use tokio_modbus::server::Service;
use tokio_modbus::server::tcp::Server;
use tokio_modbus::{ExceptionCode, Request, Response, SlaveRequest};

/// The file of units that the config names, and its text.
pub const DEVICE_LIST: (&str, &str) = ("pumps.csv", include_str!("pumps.csv"));

/// The demo's config, for a plant at `plant` and a status page at `listen`.
pub fn config(plant: SocketAddr, listen: SocketAddr) -> String {
    include_str!("weir.toml").replace("$PLANT", &plant.to_string()).replace("$LISTEN", &listen.to_string())
}

/// Serves the plant on a free loopback port until the process ends.
pub fn start_plant() -> io::Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let address = listener.local_addr()?;
    let plant = Plant { started: Instant::now() };
    let serve = async move {
        let on_connected = |stream, _| ready(Ok(Some((plant, stream))));
        // A client that breaks off costs only its own connection.
        if let Err(error) = Server::new(listener).serve(&on_connected, drop).await {
            tracing::error!("simulated plant: {error}");
        }
    };
    std::thread::Builder::new().name("plant".into()).spawn(move || runtime.block_on(serve))?;
    Ok(address)
}

#[derive(Clone, Copy)]
struct Plant {
    started: Instant,
}

impl Plant {
    fn answer(self, SlaveRequest { slave, request }: SlaveRequest) -> Result<Response, ExceptionCode> {
        let seconds = self.started.elapsed().as_secs_f64();
        let part = |words: &[u16], first: u16, count: u16| {
            let range = usize::from(first)..usize::from(first) + usize::from(count);
            words.get(range).map(Vec::from).ok_or(ExceptionCode::IllegalDataAddress)
        };
        match (slave, request) {
            (1, Request::ReadInputRegisters(first, count)) => {
                part(&plant::meter_registers(seconds), first, count).map(Response::ReadInputRegisters)
            }
            (2 | 3, Request::ReadHoldingRegisters(first, count)) => {
                let pump =
                    if slave == 2 { plant::healthy_pump(seconds) } else { plant::failing_pump(seconds) };
                part(&pump.registers(), first, count).map(Response::ReadHoldingRegisters)
            }
            (1..=3, _) => Err(ExceptionCode::IllegalFunction),
            _ => Err(ExceptionCode::GatewayTargetDevice),
        }
    }
}

impl Service for Plant {
    type Request = SlaveRequest<'static>;
    type Response = Response;
    type Exception = ExceptionCode;
    type Future = Ready<Result<Response, ExceptionCode>>;

    fn call(&self, request: Self::Request) -> Self::Future {
        ready(self.answer(request))
    }
}
