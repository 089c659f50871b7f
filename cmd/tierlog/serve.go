package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/gateway"
	"github.com/tierlog/tierlog/internal/gateway/topics"
	"github.com/tierlog/tierlog/internal/reload"
	"github.com/tierlog/tierlog/internal/setting"
)

// historyCheckTimeout bounds the wait for the store at the start.
const historyCheckTimeout = 10 * time.Second

type serveCommand struct {
	*app
	serverFlags
	logDirs              logDirFlags
	options              gateway.Options
	listen, advertise    string
	histories            []string
	users                string
	allowUnauthenticated bool
}

func newServeCommand(a *app) *cobra.Command {
	c := &serveCommand{
		app:         a,
		serverFlags: serverFlags{maxRequestBytes: 1 << 20, maxConnections: 1024, metricsListen: "127.0.0.1:9465"},
		options:     gateway.Options{IdleTimeout: 10 * time.Minute, MaxRefreshInterval: time.Minute},
	}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the archive to Kafka clients",
		Long: `Answer Kafka consumers from the archive, as a read-only cluster of one broker.
With --log-dir, each partition continues into the broker's replica. Committed
offsets are stored in the archive. Produce requests are refused.

It listens on loopback. Any other address needs --users, or else
--allow-unauthenticated. The users file is YAML, and its topics are regular
expressions for whole names:

  users:
    - {name: alice, password: secret, topics: [orders, "payments-.*"]}

"tierlog hash-password" makes hashes to use in place of a password. Users sign in
with SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN. The users file and the certificate
are reloaded when they change. It logs JSON on stderr, and serves /metrics,
/-/healthy and /-/ready.`,
		Example: `  tierlog serve --archive s3://backups/kafka
  tierlog serve --archive s3://backups/kafka --listen :9093 \
      --advertise history.example.com:9093 --users users.yaml \
      --tls-cert server.crt --tls-key server.key`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.register(flags)
	c.logDirs.register(cmd)
	flags.StringVar(&c.listen, "listen", "127.0.0.1:9092", "the `address` for Kafka clients")
	flags.StringVar(&c.advertise, "advertise", "", "the `address` that clients are told to connect to (default as --listen)")
	flags.Var(setting.Duration(&c.options.MaxRefreshInterval), "max-refresh-interval", "look for a quiet partition's new records at least this often, while a consumer waits for them")
	flags.StringArrayVar(&c.histories, "history", nil, "serve an earlier history of a topic under a name, given as `NAME=TOPIC:ID`; repeat it for several")
	flags.Var(setting.Duration(&c.options.OffsetsRetention), "offsets-retention", "delete a group that has had no member and no commit for this long, at least 1m (default never)")
	flags.StringVar(&c.users, "users", "", "require SASL, with the users and their topics in this YAML `file`")
	flags.BoolVar(&c.allowUnauthenticated, "allow-unauthenticated", false, "without --users, let anyone who can reach --listen read every topic")
	flags.Var(setting.Duration(&c.options.IdleTimeout), "idle-timeout", "close a connection that sends no request for this long")
	return cmd
}

func (c *serveCommand) check() error {
	switch err := c.serverFlags.check(); {
	case err != nil:
		return err
	case c.options.IdleTimeout == 0:
		return exit.Usagef("--idle-timeout must be more than 0")
	case c.options.MaxRefreshInterval < time.Second:
		return exit.Usagef("--max-refresh-interval must be at least 1s")
	case c.options.OffsetsRetention != 0 && c.options.OffsetsRetention < time.Minute:
		return exit.Usagef("--offsets-retention must be at least 1m, as in Kafka, or 0s to keep groups for ever")
	}
	var err error
	c.options.Topics.Histories, err = topics.ParseHistories(c.histories)
	if err != nil {
		return exit.Usagef("--history: %w", err)
	}
	return nil
}

// addresses returns the address to listen on, and sets the advertised one. A host name
// is resolved only once, so the address that is checked here is the one that is bound.
func (c *serveCommand) addresses() (*net.TCPAddr, error) {
	host, _, err := net.SplitHostPort(c.listen)
	if err != nil {
		return nil, exit.Usagef("--listen %q is not an address: use host:port, or :9092 for every interface", c.listen)
	}
	address, err := net.ResolveTCPAddr("tcp", c.listen)
	switch {
	case err != nil:
		return nil, exit.Usagef("--listen: %w", err)
	case !address.IP.IsLoopback() && c.users == "" && !c.allowUnauthenticated:
		return nil, exit.Usagef("--listen %s would let anyone on the network read every topic: give --users, or --allow-unauthenticated", c.listen)
	case c.advertise == "" && (address.IP == nil || address.IP.IsUnspecified()):
		return nil, exit.Usagef("--listen %s is every interface, so give --advertise: the host:port at which clients reach this gateway", c.listen)
	case c.advertise == "":
		c.options.Host = host
		return address, nil
	}
	host, portText, err := net.SplitHostPort(c.advertise)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || port == 0 || host == "" || net.ParseIP(host).IsUnspecified() {
		return nil, exit.Usagef("--advertise %q is not an address that a client can connect to: use host:port", c.advertise)
	}
	c.options.Host, c.options.Port = host, int32(port)
	return address, nil
}

// readFiles opens the log directories, and loads the users, which it keeps up to date until ctx ends.
func (c *serveCommand) readFiles(ctx context.Context, s *server) (err error) {
	if c.users != "" {
		users, err := reload.Load(func(files [][]byte, previous *gateway.Users) (*gateway.Users, error) {
			users, err := gateway.ReadUsers(bytes.NewReader(files[0]), previous)
			if err != nil {
				return nil, err
			}
			for _, warning := range users.Warnings() {
				s.log.Warn("check --users", "warning", warning)
			}
			return users, nil
		}, c.users)
		if err != nil {
			return exit.Usagef("--users %s: %w", c.users, err)
		}
		c.options.Users = users.Get
		s.background.Go(func() { users.Watch(ctx, logReload(s.log, "--users")) })
	}
	c.options.Topics.Dirs, err = c.logDirs.openUnlessArchiveInside(c.archive.Settings)
	return err
}

func (c *serveCommand) run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	address, err := c.addresses()
	if err != nil {
		return err
	}
	return c.serverFlags.run(ctx, c.app, func(ctx context.Context, s *server) error { return c.serve(ctx, s, address) })
}

func (c *serveCommand) serve(ctx context.Context, s *server, address *net.TCPAddr) error {
	if err := c.readFiles(ctx, s); err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, historyCheckTimeout)
	defer cancel()
	if err := topics.CheckHistories(brief, s.archive, c.options.Topics.Histories); err != nil {
		return exit.Usagef("--history: %w", err)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("--listen: %w; choose another address", err)
	}
	defer listener.Close()
	opts := c.options
	opts.Port = cmp.Or(opts.Port, int32(listener.Addr().(*net.TCPAddr).Port))
	opts.TLS, opts.Logger, opts.Registry = s.tls, s.log, s.registry
	opts.MemoryBytes, opts.MaxRequestBytes, opts.MaxConnections, opts.SkipGaps = s.budget, c.maxRequestBytes, c.maxConnections, c.onGap == "skip"
	endpoint := gateway.New(s.archive, opts)
	defer endpoint.Close()
	stopMetrics, err := c.serveMetrics(ctx, s)
	if err != nil {
		return err
	}
	defer stopMetrics()
	s.log.Info("serving", "address", listener.Addr().String(), "advertise", net.JoinHostPort(opts.Host, strconv.Itoa(int(opts.Port))),
		"archive", c.archive.Archive, "tls", opts.TLS != nil, "sasl", opts.Users != nil, "metrics", c.metricsListen)
	if !address.IP.IsLoopback() && opts.TLS == nil {
		s.log.Warn("records and PLAIN passwords cross the network unencrypted: give --tls-cert and --tls-key")
	}
	// Start even if the store is down or the archive does not exist yet.
	s.background.Go(func() {
		if err := s.archive.Check(ctx); err != nil && ctx.Err() == nil {
			s.log.Warn("the archive cannot be read yet: check --archive", "error", err)
		}
	})
	endpoint.Serve(ctx, listener)
	s.log.Info("stopped")
	return nil
}
