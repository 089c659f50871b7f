package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/gateway"
	"github.com/tierlog/tierlog/internal/gateway/topics"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/reload"
	"github.com/tierlog/tierlog/internal/setting"
)

const (
	// serveHeapAllowance is the heap for what --memory-bytes does not count: connections,
	// manifests and garbage. With the program itself, that is the 64 MiB that the manual allows.
	serveHeapAllowance = 24 << 20
	serveLeastMemory   = 16 << 20
	// serveReadAhead is for seeks by time alone. Fetches read ahead within the budget.
	serveReadAhead = 4 << 20
	// historyCheckTimeout bounds the wait for the store at the start.
	historyCheckTimeout = 10 * time.Second
)

type serveCommand struct {
	*app
	archive                 archiveFlags
	logDirs                 logDirFlags
	options                 gateway.Options
	listen, advertise       string
	memoryBytes, cacheBytes int64
	onGap                   string
	histories               []string
	certificate             certificateFlags
	users                   string
	allowUnauthenticated    bool
	metricsListen, logLevel string
}

func newServeCommand(a *app) *cobra.Command {
	c := &serveCommand{
		app: a, memoryBytes: 256 << 20, onGap: "fail", logLevel: "info",
		options: gateway.Options{MaxRequestBytes: 1 << 20, MaxConnections: 1024, IdleTimeout: 10 * time.Minute, MaxRefreshInterval: time.Minute},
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
	c.archive.noRetry = true // its clients retry, and need a prompt answer
	c.archive.registerWriter(flags)
	c.logDirs.register(cmd)
	flags.StringVar(&c.listen, "listen", "127.0.0.1:9092", "the `address` for Kafka clients")
	flags.StringVar(&c.advertise, "advertise", "", "the `address` that clients are told to connect to (default as --listen)")
	flags.Var(setting.Size(&c.memoryBytes), "memory-bytes", "the memory for all clients together: cache, requests, replies, read-ahead and groups; at least 16MiB")
	flags.Var(setting.Size(&c.cacheBytes), "cache-bytes", "how much of --memory-bytes is cache (default a quarter)")
	flags.Var(setting.Enum(&c.onGap, "fail", "skip"), "on-gap", "the `action` at a gap in the archive: fail the fetch, or skip")
	flags.Var(setting.Duration(&c.options.MaxRefreshInterval), "max-refresh-interval", "look for a quiet partition's new records at least this often, while a consumer waits for them")
	flags.StringArrayVar(&c.histories, "history", nil, "serve an earlier history of a topic under a name, given as `NAME=TOPIC:ID`; repeat it for several")
	flags.Var(setting.Duration(&c.options.OffsetsRetention), "offsets-retention", "delete a group that has had no member and no commit for this long, at least 1m (default never)")
	c.certificate.register(flags)
	flags.StringVar(&c.users, "users", "", "require SASL, with the users and their topics in this YAML `file`")
	flags.BoolVar(&c.allowUnauthenticated, "allow-unauthenticated", false, "without --users, let anyone who can reach --listen read every topic")
	flags.Var(setting.Size(&c.options.MaxRequestBytes), "max-request-bytes", "close a connection that sends a larger request")
	flags.Var(setting.Int(&c.options.MaxConnections, 1, 1<<20), "max-connections", "refuse connections beyond this many")
	flags.Var(setting.Duration(&c.options.IdleTimeout), "idle-timeout", "close a connection that sends no request for this long")
	flags.StringVar(&c.metricsListen, "metrics-listen", "127.0.0.1:9465", "the `address` for metrics and probes, or off")
	flags.Var(setting.Enum(&c.logLevel, "debug", "info", "warn", "error"), "log-level", "the least `level` to log: debug, info, warn or error")
	return cmd
}

func (c *serveCommand) check() error {
	switch _, _, err := net.SplitHostPort(c.metricsListen); {
	case err != nil && !isOff(c.metricsListen):
		return exit.Usagef("--metrics-listen %q is not an address: use host:port, :9465 for every interface, or off", c.metricsListen)
	case c.memoryBytes < serveLeastMemory:
		return exit.Usagef("--memory-bytes must be at least 16MiB")
	case c.cacheBytes > c.memoryBytes-serveLeastMemory*3/4:
		return exit.Usagef("--cache-bytes must leave 12MiB of --memory-bytes for replies and read-ahead: lower it, or raise --memory-bytes")
	case c.options.MaxRequestBytes < 1<<10 || c.options.MaxRequestBytes > 100<<20:
		return exit.Usagef("--max-request-bytes must be from 1KiB to 100MiB")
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

// readFiles opens the log directories, and loads the certificate and the users, which it keeps
// up to date in the background until ctx ends.
func (c *serveCommand) readFiles(ctx context.Context, background *sync.WaitGroup) error {
	certificate, err := c.certificate.load()
	if err != nil {
		return err
	}
	if certificate != nil {
		c.options.TLS = serverTLS(certificate)
		background.Go(func() { certificate.Watch(ctx, logReload(c.options.Logger, "--tls-cert")) })
	}
	if c.users != "" {
		users, err := reload.Load(func(files [][]byte, previous *gateway.Users) (*gateway.Users, error) {
			users, err := gateway.ReadUsers(bytes.NewReader(files[0]), previous)
			if err != nil {
				return nil, err
			}
			for _, warning := range users.Warnings() {
				c.options.Logger.Warn("check --users", "warning", warning)
			}
			return users, nil
		}, c.users)
		if err != nil {
			return exit.Usagef("--users %s: %w", c.users, err)
		}
		c.options.Users = users.Get
		background.Go(func() { users.Watch(ctx, logReload(c.options.Logger, "--users")) })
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
	var level slog.Level
	if err := level.UnmarshalText([]byte(c.logLevel)); err != nil {
		return err
	}
	log, registry := slog.New(slog.NewJSONHandler(c.stderr, &slog.HandlerOptions{Level: level})), metrics.New()
	c.options.Logger, c.options.Registry = log, registry
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := c.readFiles(ctx, &background); err != nil {
		return err
	}
	c.archive.Options.CacheBytes = cmp.Or(c.cacheBytes, c.memoryBytes/4)
	c.archive.Options.ReadAheadBytes = serveReadAhead
	c.options.MemoryBytes, c.options.SkipGaps = c.memoryBytes-c.archive.Options.CacheBytes, c.onGap == "skip"
	archive, err := c.archive.open(ctx, c.app, registry.Layer)
	if err != nil {
		return err
	}
	defer archive.Close()
	brief, cancel := context.WithTimeout(ctx, historyCheckTimeout)
	defer cancel()
	if err := topics.CheckHistories(brief, archive, c.options.Topics.Histories); err != nil {
		return exit.Usagef("--history: %w", err)
	}
	registry.WatchCache(archive)
	// Without a limit the collector lets the heap grow to twice what is in use.
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(c.memoryBytes + serveHeapAllowance))

	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("--listen: %w; choose another address", err)
	}
	defer listener.Close()
	if c.options.Port == 0 {
		c.options.Port = int32(listener.Addr().(*net.TCPAddr).Port)
	}
	server := gateway.New(archive, c.options)
	defer server.Close()
	if !isOff(c.metricsListen) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.metricsListen)
		if err != nil {
			return fmt.Errorf("--metrics-listen: %w; choose another address, or off", err)
		}
		defer registry.Serve(listener, log)()
		c.metricsListen = listener.Addr().String()
	}
	log.Info("serving", "address", listener.Addr().String(), "advertise", net.JoinHostPort(c.options.Host, strconv.Itoa(int(c.options.Port))),
		"archive", c.archive.Archive, "tls", c.options.TLS != nil, "sasl", c.options.Users != nil, "metrics", c.metricsListen)
	if !address.IP.IsLoopback() && c.options.TLS == nil {
		log.Warn("records and PLAIN passwords cross the network unencrypted: give --tls-cert and --tls-key")
	}
	// Start even if the store is down or the archive does not exist yet.
	background.Go(func() {
		if err := archive.Check(ctx); err != nil && ctx.Err() == nil {
			log.Warn("the archive cannot be read yet: check --archive", "error", err)
		}
	})
	server.Serve(ctx, listener)
	stop()
	background.Wait()
	log.Info("stopped")
	return nil
}
