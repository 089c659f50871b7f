// Package cluster asks a running Kafka cluster for what its log directories do
// not contain: topic configs, consumer groups' offsets, and which topic id a name
// has now. No error from it quotes a secret.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/engine/record"
)

const (
	// contactTimeout bounds the first request of a task, so that a wrong address fails quickly.
	contactTimeout = 8 * time.Second
	// taskTimeout bounds the requests that follow it, which grow with the cluster.
	taskTimeout = time.Minute
)

// GatewayID is the cluster id that a gateway gives. It differs from the archived cluster's, so that no tool confuses the two.
const GatewayID = "tierlog"

// ClientID is the client.id of tierlog's requests, by which a quota can name them.
const ClientID = "tierlog"

// Client is a connection to a cluster. It is safe for concurrent use.
type Client struct {
	bootstrap string
	rack      string
	security  security
	kafka     *kgo.Client
	admin     *kadm.Client
}

// New returns a Client without contacting the cluster. bootstrap is host:port pairs
// separated by commas. commandConfig is the path of a Kafka client.properties, or empty.
func New(bootstrap, commandConfig string) (*Client, error) {
	var seeds []string
	for seed := range strings.SplitSeq(bootstrap, ",") {
		if strings.Contains(seed, "@") {
			return nil, errors.New("--bootstrap-server must not contain credentials: put them in the --command-config file")
		}
		// Kafka's own tools take a listener's name before the address, and ignore it.
		if _, address, ok := strings.Cut(seed, "://"); ok {
			seed = address
		}
		seed = strings.TrimSpace(seed)
		if seed != "" {
			seeds = append(seeds, seed)
		}
	}
	if len(seeds) == 0 {
		return nil, errors.New("--bootstrap-server is required: give a broker's host:port")
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.ClientID(ClientID), kgo.DisableClientMetrics(),
		kgo.DialTimeout(3 * time.Second), kgo.RetryTimeout(5 * time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 200 * time.Millisecond }),
		// A Fetch may bring the largest batch, or take long on a slow link.
		kgo.BrokerMaxReadBytes(record.MaxBatchSize + 1<<20), kgo.RequestTimeoutOverhead(30 * time.Second),
		// The admin client answers from metadata up to this old.
		kgo.MetadataMinAge(100 * time.Millisecond),
	}
	var (
		file   settings
		secure security
	)
	if commandConfig != "" {
		var err error
		file, err = readSettings(commandConfig)
		if err == nil {
			secure, err = file.security()
		}
		if err != nil {
			return nil, fmt.Errorf("--command-config %s: %w", commandConfig, err)
		}
	}
	kafka, err := kgo.NewClient(append(options, secure.options()...)...)
	if err != nil {
		return nil, fmt.Errorf("--bootstrap-server: %w", err)
	}
	return &Client{bootstrap: strings.Join(seeds, ","), rack: file["client.rack"], security: secure, kafka: kafka, admin: kadm.NewClient(kafka)}, nil
}

// Options returns what another franz-go client needs to reach the same cluster as the same user.
func (c *Client) Options() []kgo.Opt { return slices.Clone(c.kafka.Opts()) }

// Rack returns client.rack from the client.properties, or "". Options does not apply it.
func (c *Client) Rack() string { return c.rack }

// Admin returns the admin client, which Close closes.
func (c *Client) Admin() *kadm.Client { return c.admin }

// TLS returns how the client secures its connections, or nil. identifies says that the cluster takes the
// user of such a connection from its certificate, as no SASL follows.
func (c *Client) TLS() (_ *tls.Config, identifies bool) {
	config := c.security.tls
	return config, config != nil && len(config.Certificates) > 0 && c.security.sasl == nil
}

// Brokers returns the cluster's id, and the brokers that are up.
func (c *Client) Brokers(ctx context.Context) (clusterID string, _ []kmsg.MetadataResponseBroker, _ error) {
	metadata, err := c.contact(ctx)
	if err != nil {
		return "", nil, err
	}
	return *cmp.Or(metadata.ClusterID, new("")), metadata.Brokers, nil
}

// contact is metadata as the first request of a task.
func (c *Client) contact(ctx context.Context, topics ...string) (*kmsg.MetadataResponse, error) {
	metadata, err := within(ctx, contactTimeout, func(ctx context.Context) (*kmsg.MetadataResponse, error) { return c.metadata(ctx, topics...) })
	if err != nil {
		return nil, c.unreachable(err)
	}
	return metadata, nil
}

// Close ends every connection.
func (c *Client) Close() { c.kafka.Close() }

// metadata asks about those topics, without creating them, or about none if none is
// given. The request is raw because the admin client's answer may come from a cache.
func (c *Client) metadata(ctx context.Context, topics ...string) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for every topic
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return request.RequestWith(ctx, c.kafka)
}

// describeConfigs returns the named configs of each topic, or all of them. The request
// is raw because the admin client gives up on every topic if one is denied.
func (c *Client) describeConfigs(ctx context.Context, topics []string, names ...string) (*kmsg.DescribeConfigsResponse, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range topics {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: names})
	}
	return request.RequestWith(ctx, c.kafka)
}

// within runs a request under a timeout. If that expires, the error says how long it was.
func within[T any](ctx context.Context, timeout time.Duration, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %s", timeout))
	defer cancel()
	answer, err := ask(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return answer, err
}

// Lazy creates a Client when it is first needed and its files can be read. It is
// for a process that must not exit because a file has not been mounted yet.
type Lazy struct {
	// Bootstrap and CommandConfig are as for New.
	Bootstrap, CommandConfig string

	mu     sync.Mutex
	client *Client
}

// Connect returns the client, and tries again to create it if that failed before.
func (l *Lazy) Connect() (*Client, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	if l.client == nil {
		l.client, err = New(l.Bootstrap, l.CommandConfig)
	}
	return l.client, err
}

// Close closes the client, if there is one.
func (l *Lazy) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client != nil {
		l.client.Close()
	}
}
