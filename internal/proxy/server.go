// Package proxy is a Kafka cluster at another address, with the whole history of its tiered topics.
//
// It relays each client's connection to one broker, so producers, groups, SASL and ACLs stay the
// cluster's. Most frames pass as bytes. It changes the replies that name brokers, and where a broker
// says that an offset is below its log start, it puts archived batches in. That answer comes only after
// the broker has authorised the client, so the proxy grants nothing.
package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/throttle"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

const (
	// holdTimeout is how long memory is held for a client that does nothing with it, if no other needs it.
	holdTimeout = time.Minute
	// Requests and the broker's replies each have a part of the memory, and the archive has the rest. A
	// request holds its memory while its reply waits for some, and reads from a dead store hold theirs
	// until they time out, so no two can share a budget.
	requestShare, replyShare = 6, 4
)

// Options set up a Server.
type Options struct {
	// Cluster is the proxy's own client, which finds the brokers. BrokerTLS, if set, is used to reach them.
	Cluster   *cluster.Client
	BrokerTLS *tls.Config
	// TLS, if set, is required of every client.
	TLS   *tls.Config
	Ports Ports
	// AlsoTopics are served from the archive although they are not tiered.
	AlsoTopics topicpattern.List
	SkipGaps   bool

	MemoryBytes, MaxRequestBytes int64
	MaxConnections               int
	// DrainTimeout bounds the wait for requests that are under way when Run's context ends.
	DrainTimeout time.Duration

	Registry *metrics.Registry
	Logger   *slog.Logger
}

// Server is run once.
type Server struct {
	opts     Options
	archive  *archive
	brokers  *brokers
	metrics  *metrics.Proxy
	warnings *throttle.Log

	requests, replies *memory.Budget
	// buffers and writers serve one frame at a time, so that an idle connection has neither.
	buffers, writers sync.Pool
	// slots has a token for each connection, and running counts them and the listeners.
	slots   chan struct{}
	running sync.WaitGroup
	// draining ends when no further request is to be read, and life when all must stop.
	draining, life context.Context
	ready          atomic.Bool
}

// New returns a Server without contacting the cluster or the store.
func New(stored *tier.Archive, opts Options) *Server {
	s := &Server{
		opts: opts, requests: memory.New(opts.MemoryBytes/requestShare, holdTimeout), replies: memory.New(opts.MemoryBytes/replyShare, holdTimeout),
		warnings: throttle.New(opts.Logger, 10*time.Second), slots: make(chan struct{}, opts.MaxConnections),
	}
	s.buffers.New = func() any { return new([copyBytes]byte) }
	s.writers.New = func() any { return bufio.NewWriterSize(nil, copyBytes) }
	s.brokers = &brokers{server: s, byID: map[int32]*broker{}}
	s.archive = newArchive(s, stored, opts.MemoryBytes-opts.MemoryBytes/requestShare-opts.MemoryBytes/replyShare)
	s.metrics = opts.Registry.NewProxy(func() int64 { return s.requests.InUse() + s.replies.InUse() + s.archive.budget.InUse() })
	opts.Registry.SetReady(s.ready.Load)
	return s
}

// Run serves until ctx ends, and then lets the requests that are under way finish. It waits for a
// cluster that is down, and serves without a store that is down. It fails if a port cannot be opened at
// the start, or if the archive turns out to be missing or another cluster's.
func (s *Server) Run(ctx context.Context) error {
	defer s.requests.Close()
	defer s.replies.Close()
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer s.archive.close()
	defer end()
	draining, drain := context.WithCancelCause(ctx)
	defer drain(nil)
	s.life, s.draining = life, draining

	err := s.start(draining, drain)
	if err == nil {
		s.ready.Store(true)
		s.opts.Logger.Info("serving", "address", s.opts.Ports.listenAddress(s.opts.Ports.Bootstrap), "tls", s.opts.TLS != nil)
		<-draining.Done()
		s.ready.Store(false)
		if ctx.Err() == nil {
			err = context.Cause(draining)
		}
	}
	drain(nil)
	s.brokers.closeListeners()
	defer time.AfterFunc(s.opts.DrainTimeout, end).Stop()
	s.running.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *Server) start(ctx context.Context, fail context.CancelCauseFunc) error {
	clusterID, found := s.brokers.await(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if clusterID == cluster.GatewayID {
		return exit.Usagef("--bootstrap-server is a tierlog gateway: give the Kafka cluster")
	}
	if err := s.archive.start(ctx, clusterID, fail); err != nil {
		return err
	}
	if err := s.brokers.listenForBootstrap(); err != nil {
		return fmt.Errorf("--listen: %w; choose another address", err)
	}
	for _, b := range found {
		if _, err := s.brokers.learn(b.NodeID, b.Host, b.Port); err != nil {
			return err
		}
	}
	s.running.Go(func() { s.brokers.follow(ctx) })
	return nil
}
