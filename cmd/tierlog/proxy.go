package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/proxy"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
)

type proxyCommand struct {
	*app
	serverFlags
	cluster             clusterFlags
	options             proxy.Options
	listen, advertise   string
	brokerPorts         []string
	allowSharedIdentity bool
}

func newProxyCommand(a *app) *cobra.Command {
	c := &proxyCommand{
		app:         a,
		serverFlags: serverFlags{maxRequestBytes: 100 << 20, maxConnections: 4096, connectionBytes: 40 << 10, metricsListen: "127.0.0.1:9466"},
		options:     proxy.Options{DrainTimeout: 25 * time.Second},
	}
	cmd := &cobra.Command{
		Use:   "proxy",
		Short: "Serve the cluster, with the whole history of its tiered topics",
		Long: `Relay Kafka clients to the cluster, and answer from the archive where a tiered
topic's offsets have left the brokers. Producers, groups, transactions, SASL and
ACLs stay the cluster's. It keeps no state, so any number can run.

Clients connect to --listen. Each broker then has a port of its own: that of
--listen, plus 1, plus the broker's id. A new consumer group with
auto.offset.reset=earliest starts at the beginning of the archive.

--command-config says how to reach the brokers. Its TLS settings apply to every
connection, and its SASL user only to the proxy's own requests. It logs JSON on
stderr, and serves /metrics, /-/healthy and /-/ready.`,
		Example: `  tierlog proxy --archive s3://backups/kafka --bootstrap-server localhost:9092
  tierlog proxy --archive s3://backups/kafka --bootstrap-server kafka:9093 \
      --command-config client.properties --listen :9292 \
      --advertise history.example.com --tls-cert server.crt --tls-key server.key`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.register(flags)
	c.cluster.register(flags)
	flags.StringVar(&c.listen, "listen", "127.0.0.1:9292", "the `address` for Kafka clients; the brokers' ports follow it")
	flags.StringVar(&c.advertise, "advertise", "", "the `host` that clients are told to connect to, with a port if that is not --listen's (default as --listen)")
	flags.StringArrayVar(&c.brokerPorts, "broker-port", nil, "give a broker another port, as `ID=PORT`; repeat it for several")
	flags.Var(setting.Regexp(&c.options.AlsoTopics), "also-topics", "also serve the archived history of the topics whose whole name matches this regular expression, though they are not tiered")
	flags.BoolVar(&c.allowSharedIdentity, "allow-shared-identity", false, "let every client act as the user of the certificate in --command-config")
	flags.Var(setting.Duration(&c.options.DrainTimeout), "drain-timeout", "how long to wait after SIGTERM for the requests that are under way")
	return cmd
}

// ports returns where to listen, and what to advertise.
func (c *proxyCommand) ports() (ports proxy.Ports, _ error) {
	host, portText, err := net.SplitHostPort(c.listen)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || port == 0 {
		return ports, exit.Usagef("--listen %q is not an address: use host:port, or :9292 for every interface", c.listen)
	}
	ports = proxy.Ports{Host: host, Bootstrap: int(port), AdvertisedHost: cmp.Or(strings.Trim(c.advertise, "[]"), host)}
	if advertised, portText, err := net.SplitHostPort(c.advertise); err == nil {
		other, err := strconv.ParseUint(portText, 10, 16)
		if err != nil || other == 0 {
			return ports, exit.Usagef("--advertise %q is not an address: use host, or host:port", c.advertise)
		}
		ports.AdvertisedHost, ports.AdvertisedShift = advertised, int(other)-int(port)
	}
	if ports.AdvertisedHost == "" || net.ParseIP(ports.AdvertisedHost).IsUnspecified() || strings.ContainsAny(ports.AdvertisedHost, "/ ") {
		return ports, exit.Usagef("give --advertise: the host at which clients reach this proxy")
	}
	ports.ByBroker, err = proxy.ParseBrokerPorts(c.brokerPorts)
	if err != nil {
		return ports, exit.Usagef("--broker-port: %w", err)
	}
	return ports, nil
}

func (c *proxyCommand) run(ctx context.Context) error {
	opts := c.options
	var err error
	opts.Ports, err = c.ports()
	if err := cmp.Or(c.check(), err); err != nil {
		return err
	}
	opts.Cluster, err = c.cluster.newClient()
	if err != nil {
		return err
	}
	defer opts.Cluster.Close()
	var identifies bool
	opts.BrokerTLS, identifies = opts.Cluster.TLS()
	if identifies && !c.allowSharedIdentity {
		return exit.Usagef("--command-config signs in with a certificate, so every client of the proxy would have that user's rights: " +
			"use a SASL listener of the cluster, or --allow-shared-identity")
	}
	return c.serverFlags.run(ctx, c.app, func(ctx context.Context, s *server) error {
		opts.TLS, opts.Logger, opts.Registry = s.tls, s.log, s.registry
		opts.MemoryBytes, opts.MaxRequestBytes, opts.MaxConnections, opts.SkipGaps = s.budget, c.maxRequestBytes, c.maxConnections, c.onGap == "skip"
		relay := proxy.New(s.archive, opts)
		stopMetrics, err := c.serveMetrics(ctx, s)
		if err != nil {
			return err
		}
		defer stopMetrics()
		if ip := net.ParseIP(opts.Ports.Host); opts.BrokerTLS != nil && opts.TLS == nil && !ip.IsLoopback() && opts.Ports.Host != "localhost" {
			s.log.Warn("the cluster uses TLS and the proxy's clients do not, so records and passwords cross the network unencrypted: give --tls-cert and --tls-key")
		}
		if err := relay.Run(ctx); errors.Is(err, tier.ErrNoArchive) {
			return fmt.Errorf("%w in %s; correct the location, or run tierlog offload first", err, c.archive.Archive)
		} else if err != nil {
			return err
		}
		s.log.Info("stopped")
		return nil
	})
}
