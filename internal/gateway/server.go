// Package gateway serves an archive to Kafka clients, as a read-only cluster of
// one broker. It owns connections, authentication and cluster metadata.
// Package topics serves the records, and package groups coordinates consumer groups.
//
// A bad request closes only that client's connection.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/internal/gateway/groups"
	"github.com/tierlog/tierlog/internal/gateway/topics"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/tier"
)

// Options set up a Server.
type Options struct {
	// Host and Port are where clients are told to connect.
	Host string
	Port int32
	// TLS, if set, is required of every connection.
	TLS *tls.Config
	// Users, if set, are the only ones served.
	Users *Users
	// Topics says how records are read. The Server sets its Logger and OnGap.
	Topics topics.Options

	MaxRequestBytes int64
	MaxConnections  int
	// IdleTimeout is how long a client may take to send its next request.
	IdleTimeout time.Duration
	// LoginTimeout is how long a new connection has for TLS and SASL. Default 10s.
	LoginTimeout time.Duration
	// WriteTimeout is how long a client may leave a reply unread. The reply takes
	// memory that other clients wait for. Default 30s.
	WriteTimeout time.Duration

	Registry *metrics.Registry
	Logger   *slog.Logger
}

// Server is safe for concurrent use.
type Server struct {
	opts    Options
	apis    []kmsg.ApiVersionsResponseApiKey
	topics  *topics.Service
	groups  *groups.Coordinator
	metrics *metrics.Gateway
	// decoding is held while a large request is decoded.
	decoding sync.Mutex
}

// New returns a Server without contacting the store. The Server must be closed.
func New(archive *tier.Archive, opts Options) *Server {
	opts.LoginTimeout = cmp.Or(opts.LoginTimeout, 10*time.Second)
	opts.WriteTimeout = cmp.Or(opts.WriteTimeout, 30*time.Second)
	s := &Server{opts: opts, apis: supportedAPIs()}
	opts.Topics.Logger = opts.Logger
	opts.Topics.OnGap = func() { s.metrics.Gaps.Inc() }
	s.topics = topics.New(archive, opts.Topics)
	s.groups = groups.New(archive, groups.Options{Logger: opts.Logger, Lookup: func(ctx context.Context, name string) (string, int32, error) {
		topic, err := s.topics.Lookup(ctx, name)
		return topic.ID, topic.Partitions, err
	}})
	names := make([]string, len(s.apis))
	for i, api := range s.apis {
		names[i] = kmsg.NameForKey(api.ApiKey)
	}
	s.metrics = opts.Registry.NewGateway(names, s.topics.MemoryInUse)
	return s
}

// Close stops all work on the archive. Call it after Serve has returned.
func (s *Server) Close() {
	s.groups.Close()
	s.topics.Close()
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

	slots := make(chan struct{}, s.opts.MaxConnections)
	warnings := rate.Sometimes{Interval: time.Minute}
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			// An error such as "too many open files" passes when a client leaves.
			s.opts.Logger.Warn("cannot accept a connection", "error", err)
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
			continue
		}
		select {
		case slots <- struct{}{}:
			s.metrics.Connections.Inc()
			running.Go(func() {
				s.serveConn(ctx, socket)
				<-slots
				s.metrics.Connections.Dec()
			})
		default:
			socket.Close()
			warnings.Do(func() {
				s.opts.Logger.Warn("refusing connections: raise --max-connections, or run another gateway", "limit", s.opts.MaxConnections)
			})
		}
	}
}
