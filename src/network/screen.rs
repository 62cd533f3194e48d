//! Judges the socket calls that a gate stops.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use super::destination::Destination;
use super::egress::{Egress, Standing};
use super::proxy::Proxy;
use crate::linux::gate::Verdict;
use crate::linux::sockets::{Peer, Socket, SocketCall, listeners};

const DNS_PORT: u16 = 53;
const REFUSAL: Verdict = Verdict::Refuse(libc::EACCES);
const NOBODY_THERE: Verdict = Verdict::Refuse(libc::ECONNREFUSED);
const NO_LOOK_UPS: &str = "A DNS query was refused. Other hosts are reached only through the proxy \
    in $HTTPS_PROXY, or by address.";

/// Dropping it ends its egress's connections through the proxy.
pub struct Screen {
    pub egress: Arc<Egress>,
    /// Without one, every internet address is open.
    pub(super) proxy: Option<Arc<Proxy>>,
}

impl Screen {
    pub fn judge(&self, socket: &Socket, call: &SocketCall) -> Verdict {
        let egress = &self.egress;
        if socket.is_datagram || matches!(call, SocketCall::Bind(None) | SocketCall::Listen) {
            egress.own_sockets.note(socket.id, &egress.root);
        }
        match call {
            SocketCall::Bind(address) => {
                let is_server = |address: &SocketAddr| socket.is_datagram && address.port() != 0;
                self.serve(socket, address.filter(is_server))
            }
            SocketCall::Listen => self.serve(socket, socket.address()),
            SocketCall::Connect(peer) => self.reach(socket, peer, false),
            SocketCall::Send(peer) => self.reach(socket, peer, true),
        }
    }

    fn serve(&self, socket: &Socket, address: Option<SocketAddr>) -> Verdict {
        let is_exposed = address.is_some_and(|address| !address.ip().to_canonical().is_loopback());
        if is_exposed && self.proxy.is_some() {
            return allow_if(socket.keep_to_loopback());
        }
        Verdict::Allow
    }

    fn reach(&self, socket: &Socket, peer: &Peer, is_sending: bool) -> Verdict {
        let egress = &self.egress;
        match (peer, &self.proxy) {
            (Peer::Path(path), _) if egress.writable.iter().any(|it| path.starts_with(it)) => {
                Verdict::Allow
            }
            (Peer::Abstract(servers), _) if servers.is_empty() => NOBODY_THERE,
            (Peer::Abstract(servers), _)
                if egress.own_sockets.are_all_of(servers, &egress.root) =>
            {
                Verdict::Allow
            }
            (Peer::Path(_) | Peer::Abstract(_), _) => REFUSAL,
            (Peer::Internet(_), None) => Verdict::Allow,
            (Peer::Internet(address), Some(_)) if socket.is_datagram => {
                self.datagram(*address, is_sending)
            }
            (Peer::Internet(address), Some(proxy)) if *address == proxy.address => {
                allow_if(socket.fix_source().map(|source| proxy.expect(source, egress)))
            }
            (Peer::Internet(address), Some(_)) => self.stream(&(*address).into()),
        }
    }

    fn stream(&self, destination: &Destination) -> Verdict {
        match self.egress.standing(destination) {
            Standing::Open => Verdict::Allow,
            Standing::Vacant => NOBODY_THERE,
            Standing::Ours => {
                self.egress.note(Standing::Ours.refusal(destination));
                REFUSAL
            }
            Standing::NeedsPerson => match self.egress.ask(destination) {
                None => Verdict::Hold,
                Some(true) => Verdict::Allow,
                Some(false) => REFUSAL,
            },
        }
    }

    /// Nobody is asked: many programs connect such a socket only to learn their own address.
    fn datagram(&self, address: SocketAddr, is_sending: bool) -> Verdict {
        let egress = &self.egress;
        // A container's resolver answers on a loopback address where no socket is to be seen.
        if address.ip().is_loopback() && address.port() != DNS_PORT {
            let servers = listeners(address, true);
            if servers.is_empty() && !is_sending {
                return NOBODY_THERE;
            }
            if egress.own_sockets.are_all_of(&servers, &egress.root) {
                return Verdict::Allow;
            }
        }
        let destination = Destination::from(address);
        if egress.grantor.is_granted(&destination) {
            return Verdict::Allow;
        }
        if address.port() == DNS_PORT {
            egress.note(NO_LOOK_UPS.to_owned());
        } else if is_sending || address.ip().is_loopback() {
            let cause = Standing::NeedsPerson.refusal(&destination);
            egress.note(format!("A datagram was refused: {cause}"));
        }
        Verdict::Refuse(libc::ENETUNREACH)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.egress.state.ended.cancel();
    }
}

fn allow_if(preparation: io::Result<()>) -> Verdict {
    match preparation {
        Ok(()) => Verdict::Allow,
        Err(error) => Verdict::Refuse(error.raw_os_error().unwrap_or(libc::EACCES)),
    }
}
