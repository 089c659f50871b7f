// Package clusterlog reads a running cluster's partitions over the network, as sources for the offload
// pass. A Fetch returns the bytes of the broker's segment file, so the archive is the same as from a disk.
//
// A Cluster asks the leaders for the bounds and leader epochs of all partitions at once (view.go). Each
// Fetch then names the leader epoch of that view, so a broker refuses it if the history may have changed.
package clusterlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/topicpattern"
)

// These are for Options.BufferBytes.
const (
	DefaultBufferBytes = 128 << 20
	MinBufferBytes     = 16 << 20
)

// firstPause grows while a partition waits for a leader.
const firstPause = 100 * time.Millisecond

// Kafka is what is asked of a cluster. cluster.Client describes each method.
type Kafka interface {
	List(ctx context.Context) (cluster.Listing, error)
	Denied(ctx context.Context, topics []string) ([]string, error)
	HasTopicID(ctx context.Context, lead cluster.Lead) (bool, error)
	LogStarts(ctx context.Context, leads []cluster.Lead) []cluster.Answer
	HighWatermarks(ctx context.Context, leads []cluster.Lead) []cluster.Answer
	EpochEnds(ctx context.Context, leads []cluster.Lead, epochs []int32) []cluster.Answer
	Fetch(ctx context.Context, asked cluster.FetchRequest) (cluster.Fetched, error)
	Rack() string
}

// Options set up a Cluster.
type Options struct {
	// Connect is called for each use, since the client's files may not be there yet.
	Connect func() (Kafka, error)
	Filter  topicpattern.Filter
	// Rack overrides the client's.
	Rack string
	// BufferBytes bounds the batches that were fetched and wait for their upload. An extent takes at most an eighth.
	BufferBytes int64
	// Patience is how long to wait for a leader, when a partition has just lost its own.
	Patience time.Duration
}

// Cluster is safe for concurrent use.
type Cluster struct {
	opts   Options
	buffer *semaphore.Weighted

	// refreshing guards the fields below.
	refreshing *semaphore.Weighted
	// refreshedAt is when the last refresh began, and refreshErr its outcome.
	refreshedAt time.Time
	refreshErr  error
	partitions  map[partitionID]*partition
	// topics are the names of all that the cluster shows. unseen says which chosen ones it does not, and why.
	topics []string
	unseen map[string]error
}

type partitionID struct {
	topic   string
	topicID [16]byte
	number  int32
}

func idOf(lead cluster.Lead) partitionID {
	return partitionID{lead.Topic, lead.TopicID, lead.Partition}
}

// New returns a Cluster without contacting it.
func New(opts Options) *Cluster {
	return &Cluster{opts: opts, buffer: semaphore.NewWeighted(opts.BufferBytes), refreshing: semaphore.NewWeighted(1)}
}

// Partitions asks the cluster, and returns the chosen partitions and the names of all topics, both in order.
// With an error about some topics, it still returns the partitions of the others.
func (c *Cluster) Partitions(ctx context.Context) (sources []logdir.Source, topics []string, _ error) {
	if err := c.refreshing.Acquire(ctx, 1); err != nil {
		return nil, nil, context.Cause(ctx)
	}
	defer c.refreshing.Release(1)
	if err := c.refresh(ctx); err != nil {
		return nil, nil, err
	}
	for _, id := range slices.SortedFunc(maps.Keys(c.partitions), compareIDs) {
		if c.unseen[id.topic] == nil {
			sources = append(sources, c.partitions[id])
		}
	}
	var errs []error
	for _, topic := range slices.Sorted(maps.Keys(c.unseen)) {
		errs = append(errs, fmt.Errorf("topic %q is not archived: %w", topic, c.unseen[topic]))
	}
	return sources, c.topics, errors.Join(errs...)
}

func compareIDs(a, b partitionID) int {
	return cmp.Or(strings.Compare(a.topic, b.topic), cmp.Compare(a.number, b.number))
}

// refreshSince asks the cluster, unless a refresh has begun since then. Many fetches fail together when a broker dies.
func (c *Cluster) refreshSince(ctx context.Context, since time.Time) error {
	if err := c.refreshing.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer c.refreshing.Release(1)
	if c.refreshedAt.After(since) {
		return c.refreshErr
	}
	return c.refresh(ctx)
}

// refresh gives every partition a new view. It waits only for those that had a leader at the last refresh.
func (c *Cluster) refresh(ctx context.Context) error {
	deadline := time.Now().Add(c.opts.Patience)
	for wait := firstPause; ; wait *= 2 {
		began := time.Now()
		found, err := c.survey(ctx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if left := time.Until(deadline); err == nil && left > 0 && c.newlyFailed(found.views) {
			pause.For(ctx, min(wait, left, time.Second))
			continue
		}
		c.refreshedAt, c.refreshErr = began, err
		if err == nil {
			c.publish(found)
		}
		return err
	}
}

func (c *Cluster) newlyFailed(views []view) bool {
	return slices.ContainsFunc(views, func(v view) bool {
		known := c.partitions[idOf(v.lead)]
		return v.err != nil && (known == nil || known.view.Load().err == nil)
	})
}

// survey is one look at the cluster.
type survey struct {
	views  []view
	topics []string
	unseen map[string]error
}

var errHidden = errors.New("this user lacks DESCRIBE and READ on it, or its name is mistyped")

func (c *Cluster) survey(ctx context.Context) (found survey, _ error) {
	kafka, err := c.opts.Connect()
	if err != nil {
		return found, err
	}
	listing, err := kafka.List(ctx)
	if err != nil {
		return found, err
	}
	if listing.ClusterID == cluster.GatewayID {
		return found, errors.New("--bootstrap-server is a tierlog gateway: give the Kafka cluster")
	}
	found.topics = slices.Sorted(maps.Keys(listing.Leads))
	for _, topic := range found.topics {
		for _, lead := range listing.Leads[topic] {
			if c.opts.Filter.Matches(topic) {
				found.views = append(found.views, c.nextView(listing.ClusterID, lead))
			}
		}
	}
	askLeaders(ctx, kafka, found.views)
	// Only Fetch names a topic by its id, so those answers may be about a topic that has just taken the name.
	again, err := kafka.List(ctx)
	if err != nil {
		return found, err
	}
	for i, v := range found.views {
		if now := again.Leads[v.lead.Topic]; len(now) == 0 || now[0].TopicID != v.lead.TopicID {
			found.views[i].err = errors.New("its topic is being created or deleted")
		}
	}
	found.unseen, err = c.unseenTopics(ctx, kafka, listing)
	return found, err
}

// nextView has what the last view of the partition knew of its history.
func (c *Cluster) nextView(clusterID string, lead cluster.Lead) view {
	v := view{clusterID: clusterID, lead: lead}
	if known := c.partitions[idOf(lead)]; known != nil {
		last := known.view.Load()
		v.start, v.end, v.epochs = last.start, last.end, last.epochs
	}
	return v
}

// unseenTopics asks by name for the topics that were expected and are not listed, since Kafka
// leaves out those that a user may not describe as if they had been deleted.
func (c *Cluster) unseenTopics(ctx context.Context, kafka Kafka, listing cluster.Listing) (map[string]error, error) {
	expected := map[string]bool{}
	for _, topic := range c.opts.Filter.Include.UnmatchedNames(slices.Collect(maps.Keys(listing.Leads))) {
		expected[topic] = true
	}
	for id := range c.partitions {
		expected[id.topic] = true
	}
	maps.DeleteFunc(expected, func(topic string, _ bool) bool { return listing.Leads[topic] != nil })
	denied, err := kafka.Denied(ctx, slices.Sorted(maps.Keys(expected)))
	if err != nil {
		return nil, fmt.Errorf("asking for topics that the cluster does not list: %w", err)
	}
	unseen := map[string]error{}
	maps.Copy(unseen, listing.Errs)
	for _, topic := range denied {
		unseen[topic] = errHidden
	}
	maps.DeleteFunc(unseen, func(topic string, _ error) bool { return !c.opts.Filter.Matches(topic) })
	return unseen, nil
}

func (c *Cluster) publish(found survey) {
	partitions := make(map[partitionID]*partition, len(found.views))
	for _, v := range found.views {
		id := idOf(v.lead)
		p := c.partitions[id]
		if p == nil {
			p = &partition{cluster: c, id: id}
			// A topic that only now appears may be an old one, for which this user was given rights.
			if _, known := slices.BinarySearch(c.topics, id.topic); known {
				p.created = time.Now()
			}
		}
		p.view.Store(&v)
		partitions[id] = p
	}
	for id, p := range c.partitions {
		if partitions[id] != nil {
			continue
		}
		last := *p.view.Load()
		last.err = cmp.Or(found.unseen[id.topic], fs.ErrNotExist)
		p.view.Store(&last)
		if found.unseen[id.topic] != nil {
			partitions[id] = p
		}
	}
	c.partitions, c.topics, c.unseen = partitions, found.topics, found.unseen
}
