package restore

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/tierlog/tierlog/internal/cluster"
)

// probe tests this user's rights on a topic that need not exist, and changes nothing.
type probe struct{ kafka *kgo.Client }

func newProbe(client *cluster.Client) (*probe, error) {
	const lastByName = 12 // later versions name a topic by its id
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.Produce), lastByName)
	versions.SetMaxKeyVersion(int16(kmsg.Fetch), lastByName)
	kafka, err := kgo.NewClient(append(client.Options(), kgo.MaxVersions(versions))...)
	return &probe{kafka}, err
}

// checkRights fails unless this user may write to the topic, read it, and read its configs.
// Those rights imply DESCRIBE.
func (p *probe) checkRights(ctx context.Context, topic string) error {
	produced, produceErr := produceRequest(topic, [16]byte{}, absentPartition, []byte{}).RequestWith(ctx, p.kafka)
	fetched, fetchErr := fetchRequest(topic, [16]byte{}, absentPartition, 0).RequestWith(ctx, p.kafka)
	described, describeErr := configsRequest(topic).RequestWith(ctx, p.kafka)
	if err := errors.Join(produceErr, fetchErr, describeErr); err != nil {
		return fmt.Errorf("checking the rights on topic %q: %w", topic, err)
	}
	_, produceErr = produceReply(produced)
	_, fetchErr = fetchReply(fetched)
	_, describeErr = configsReply(described)
	missing := ""
	for _, right := range []struct {
		operation string
		err       error
	}{{"WRITE", produceErr}, {"READ", fetchErr}, {"DESCRIBE_CONFIGS", describeErr}} {
		if errors.Is(right.err, kerr.TopicAuthorizationFailed) {
			missing += " and " + right.operation
		}
	}
	if missing == "" {
		return nil
	}
	return needsACL(kerr.TopicAuthorizationFailed, missing[len(" and "):], topic)
}

// newProducer checks the rights on a topic, and has the cluster assign a producer id for it.
func (p *probe) newProducer(ctx context.Context, topic string) (*Producer, error) {
	if err := p.checkRights(ctx, topic); err != nil {
		return nil, err
	}
	var producer Producer
	err := retryFor(ctx, leaderTimeout, func() error {
		reply, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, p.kafka)
		if err != nil {
			return err
		}
		producer = Producer{ID: reply.ProducerID, Epoch: reply.ProducerEpoch}
		return kerr.ErrorForCode(reply.ErrorCode)
	})
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		err = fmt.Errorf("this user lacks the ACL IDEMPOTENT_WRITE on the cluster: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("getting a producer id for topic %q: %w", topic, err)
	}
	return &producer, nil
}
