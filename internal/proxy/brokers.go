package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/wire"
)

const (
	// brokersEvery is how soon a proxy opens the port of a new broker that only another instance has named.
	brokersEvery = 5 * time.Second
	// dialTimeout is that of Kafka's own clients.
	dialTimeout = 10 * time.Second
	// anyBroker is the id of the bootstrap port.
	anyBroker = -1
)

// brokers has the address and the listener of each broker that was ever seen. It is safe for concurrent use.
type brokers struct {
	server *Server

	mu        sync.Mutex
	byID      map[int32]*broker
	listeners []net.Listener
	// up are the brokers that the cluster last listed.
	up []int32
}

type broker struct {
	address   string
	listening bool
}

// await returns the cluster's id and brokers once it answers, or nothing when ctx ends.
func (bs *brokers) await(ctx context.Context) (clusterID string, _ []kmsg.MetadataResponseBroker) {
	for {
		clusterID, found, err := bs.server.opts.Cluster.Brokers(ctx)
		if err == nil {
			bs.setUp(found)
			return clusterID, found
		}
		if ctx.Err() == nil {
			bs.server.warnings.Warn("the cluster does not answer", "", slog.String("error", err.Error()))
		}
		if !pause.For(ctx, time.Second) {
			return "", nil
		}
	}
}

func (bs *brokers) setUp(found []kmsg.MetadataResponseBroker) {
	up := make([]int32, len(found))
	for i, b := range found {
		up[i] = b.NodeID
	}
	bs.mu.Lock()
	defer bs.mu.Unlock()
	bs.up = up
}

// follow learns of new brokers until ctx ends.
func (bs *brokers) follow(ctx context.Context) {
	for pause.For(ctx, brokersEvery) {
		_, found := bs.await(ctx)
		for _, b := range found {
			bs.advertise(b.NodeID, &b.Host, &b.Port)
		}
	}
}

// advertise replaces a broker's own address, from one of the cluster's replies, with the proxy's for it.
func (bs *brokers) advertise(id int32, host *string, port *int32) {
	if id < 0 { // a reply's way to say "none"
		return
	}
	own, err := bs.learn(id, *host, *port)
	if err != nil {
		bs.server.warnings.Warn("clients cannot reach a broker", fmt.Sprint(id), slog.String("error", err.Error()))
	}
	// Without a port it is given as 0, since its own address would let clients pass the proxy.
	*host, *port = bs.server.opts.Ports.AdvertisedHost, int32(own)
}

// learn notes a broker's address, opens its port if need be, and returns the port to advertise.
func (bs *brokers) learn(id int32, host string, port int32) (advertised int, _ error) {
	ports := bs.server.opts.Ports
	own, err := ports.of(id)
	if err != nil {
		return 0, err
	}
	bs.mu.Lock()
	defer bs.mu.Unlock()
	b := cmp.Or(bs.byID[id], &broker{})
	bs.byID[id], b.address = b, net.JoinHostPort(host, strconv.Itoa(int(port)))
	if !b.listening {
		if err := bs.listen(id, own); err != nil {
			return 0, fmt.Errorf("the port for broker %d: %w; choose another --listen, or give --broker-port %d=PORT", id, err, id)
		}
		b.listening = true
		bs.server.opts.Logger.Info("relaying to a broker", "broker", id, "from", ports.listenAddress(own), "to", b.address)
	}
	return own + ports.AdvertisedShift, nil
}

func (bs *brokers) listenForBootstrap() error {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	return bs.listen(anyBroker, bs.server.opts.Ports.Bootstrap)
}

// listen needs mu to be held. It opens nothing during the drain.
func (bs *brokers) listen(id int32, port int) error {
	s := bs.server
	if s.draining.Err() != nil {
		return nil //nolint:nilerr // A reply during the drain still names the port, which another instance has.
	}
	listener, err := new(net.ListenConfig).Listen(s.draining, "tcp", s.opts.Ports.listenAddress(port))
	if err != nil {
		return err
	}
	bs.listeners = append(bs.listeners, listener)
	s.running.Go(func() {
		wire.Accept(s.draining, listener, s.slots, &s.running, s.warnings, func(socket net.Conn) { s.serveConn(socket, id) })
	})
	return nil
}

func (bs *brokers) closeListeners() {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	for _, listener := range bs.listeners {
		listener.Close()
	}
}

// dial connects to a broker. For anyBroker it tries those that are up, in a random order.
func (bs *brokers) dial(ctx context.Context, id int32) (_ *side, err error) {
	ids := []int32{id}
	var addresses []string
	bs.mu.Lock()
	if id == anyBroker {
		ids = bs.up
	}
	for _, i := range rand.Perm(len(ids)) {
		if b := bs.byID[ids[i]]; b != nil {
			addresses = append(addresses, b.address)
		}
	}
	bs.mu.Unlock()
	err = errors.New("no broker is known")
	for _, address := range addresses {
		var upstream *side
		upstream, err = bs.dialAddress(ctx, address)
		if err == nil {
			return upstream, nil
		}
	}
	return nil, err
}

func (bs *brokers) dialAddress(ctx context.Context, address string) (*side, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	plain, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	config := bs.server.opts.BrokerTLS
	if config == nil {
		return newSide(plain, plain), nil
	}
	config = config.Clone()
	config.ServerName, _, _ = net.SplitHostPort(address)
	secure := tls.Client(plain, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		plain.Close()
		return nil, fmt.Errorf("TLS with %s: %w", address, err)
	}
	return newSide(plain, secure), nil
}
