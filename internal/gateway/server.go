// Package gateway serves an archive to Kafka clients, as a read-only cluster of
// one broker. It owns connections, authentication and cluster metadata.
// Package topics finds the topics, package replay serves their records, and package
// groups coordinates consumer groups. All of them draw on one memory budget.
//
// A bad request closes only that client's connection.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"hash/maphash"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/gateway/groups"
	"github.com/tierlog/tierlog/internal/gateway/topics"
	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/internal/throttle"
	"github.com/tierlog/tierlog/internal/wire"
	"github.com/tierlog/tierlog/tier"
)

// Options set up a Server.
type Options struct {
	// Host and Port are where clients are told to connect.
	Host string
	Port int32
	// TLS, if set, is required of every connection.
	TLS *tls.Config
	// Users, if set, returns the only ones served. They may change at any time.
	Users func() *Users
	// Topics says which topics are served. The Server sets its Log.
	Topics topics.Options
	// SkipGaps and MaxRefreshInterval are as in replay.Options, and OffsetsRetention as in groups.Options.
	SkipGaps           bool
	MaxRefreshInterval time.Duration
	OffsetsRetention   time.Duration

	// MemoryBytes is the budget for requests, replies, read-ahead and groups.
	MemoryBytes     int64
	MaxRequestBytes int64
	MaxConnections  int
	// IdleTimeout is how long a client may take to send its next request.
	IdleTimeout time.Duration
	// LoginTimeout is how long a new connection has for TLS and SASL. Default 10s.
	LoginTimeout time.Duration
	// HoldTimeout is how long memory is held for a client that does nothing with it, if no
	// other needs it: for a long poll, read-ahead, half a request or an unread reply. Default 1m.
	HoldTimeout time.Duration

	Registry *metrics.Registry
	Logger   *slog.Logger
}

// Server is safe for concurrent use.
type Server struct {
	opts    Options
	apis    []kmsg.ApiVersionsResponseApiKey
	budget  *memory.Budget
	topics  *topics.Service
	replay  *replay.Service
	groups  *groups.Coordinator
	metrics *metrics.Gateway
	// warnings are about faults, and explanations about what a client should not have tried.
	warnings, explanations *throttle.Log
	seed                   maphash.Seed
}

// New returns a Server without contacting the store. The Server must be closed.
func New(archive *tier.Archive, opts Options) *Server {
	opts.LoginTimeout = cmp.Or(opts.LoginTimeout, 10*time.Second)
	s := &Server{
		opts: opts, apis: supportedAPIs(), budget: memory.New(opts.MemoryBytes, cmp.Or(opts.HoldTimeout, time.Minute)),
		warnings: throttle.New(opts.Logger, 10*time.Second), explanations: throttle.New(opts.Logger, time.Hour), seed: maphash.MakeSeed(),
	}
	opts.Topics.Log = s.warnings
	s.topics = topics.New(archive, opts.Topics)
	s.replay = replay.New(archive, replay.Options{
		Catalog: s.topics, Budget: s.budget, MaxRefreshInterval: opts.MaxRefreshInterval,
		SkipGaps: opts.SkipGaps, OnGap: func() { s.metrics.Gaps.Inc() }, Log: s.warnings,
	})
	s.groups = groups.New(archive, groups.Options{
		Logger: opts.Logger, Budget: s.budget, OffsetsRetention: opts.OffsetsRetention,
		Lookup: func(ctx context.Context, name string) (string, int32, error) {
			topic, err := s.topics.Lookup(ctx, name)
			return topic.ID, topic.Partitions, err
		},
	})
	names := make([]string, len(s.apis))
	for i, api := range s.apis {
		names[i] = kmsg.NameForKey(api.ApiKey)
	}
	s.metrics = opts.Registry.NewGateway(names, s.budget.InUse)
	return s
}

// Close stops all work on the archive. Call it after Serve has returned.
func (s *Server) Close() {
	s.groups.Close()
	s.replay.Close()
	s.topics.Close()
	s.budget.Close()
}

// Serve answers clients until ctx ends or listener is closed. It then closes the
// listener and every connection, and waits for them.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() {
		<-ctx.Done()
		listener.Close()
	})

	wire.Accept(ctx, listener, make(chan struct{}, s.opts.MaxConnections), &running, s.warnings, func(socket net.Conn) {
		s.metrics.Connections.Inc()
		defer s.metrics.Connections.Dec()
		s.serveConn(ctx, socket)
	})
}
