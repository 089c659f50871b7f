package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

const offsetsTopic = "__consumer_offsets"

var errClusterDenied = errors.New("this user lacks DESCRIBE on the cluster, without which Kafka may hide groups and topics")

// Audit is Describe for a caller that must know what is missing from the answer.
// It reports that in GroupErrs and HiddenErr, instead of failing.
//
// Kafka leaves out of its lists, without an error, the topics and groups that a
// user may not describe. DescribeLogDirs reveals both cases: it names every topic,
// and it needs DESCRIBE on the cluster, as a full list of groups does.
func (c *Client) Audit(ctx context.Context, keep func(topic string) bool) (State, error) {
	state, err := c.describe(ctx, keep)
	if err != nil {
		return State{}, err
	}
	_, err = within(ctx, taskTimeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.addHidden(ctx, &state, keep) })
	if err != nil {
		state.GroupErrs = slices.Insert(state.GroupErrs, 0, err)
	}
	if err := state.checkCoordinators(); err != nil {
		state.GroupErrs = append(state.GroupErrs, err)
	}
	return state, ctx.Err()
}

// addHidden sets HiddenErr and the sizes. Its error says why groups may be hidden.
func (c *Client) addHidden(ctx context.Context, state *State, keep func(string) bool) error {
	dirs, err := c.admin.DescribeAllLogDirs(ctx, nil)
	switch {
	// Before Kafka 3.2 the refusal is an empty list.
	case errors.Is(err, kerr.ClusterAuthorizationFailed), err == nil && len(dirs.Sorted()) == 0:
		return errClusterDenied
	case err != nil:
		return fmt.Errorf("cannot tell whether Kafka hides groups or topics from this user: describing log directories: %w", err)
	}
	unlisted := map[string]bool{}
	dirs.Each(func(dir kadm.DescribedLogDir) {
		dir.Topics.Each(func(p kadm.DescribedLogDirPartition) {
			if t := state.Topics[p.Topic]; t != nil {
				t.Sizes[p.Partition] = max(t.Sizes[p.Partition], p.Size)
			} else if keep == nil || keep(p.Topic) || p.Topic == offsetsTopic && state.offsetsTopic == nil {
				unlisted[p.Topic] = true
			}
		})
	})
	denied, err := c.deniedTopics(ctx, slices.Sorted(maps.Keys(unlisted)))
	if err != nil {
		return fmt.Errorf("cannot tell whether Kafka hides topics from this user: %w", err)
	}
	hidden := slices.DeleteFunc(slices.Clone(denied), func(topic string) bool { return keep != nil && !keep(topic) })
	if len(hidden) > 0 {
		state.HiddenErr = fmt.Errorf("this user lacks DESCRIBE on these topics, so Kafka hides them: %s", strings.Join(hidden, ", "))
	}
	if slices.Contains(denied, offsetsTopic) {
		return fmt.Errorf("this user lacks DESCRIBE on topic %s, which shows whether every group's coordinator is up", offsetsTopic)
	}
	return nil
}

// deniedTopics tells the topics that this user may not describe from those that
// were only just created or deleted.
func (c *Client) deniedTopics(ctx context.Context, topics []string) (denied []string, err error) {
	if len(topics) == 0 {
		return nil, nil
	}
	reply, err := c.metadata(ctx, topics...)
	if err != nil {
		return nil, err
	}
	for _, t := range reply.Topics {
		if t.Topic != nil && t.ErrorCode == kerr.TopicAuthorizationFailed.Code {
			denied = append(denied, *t.Topic)
		}
	}
	slices.Sort(denied)
	return denied, nil
}

// checkCoordinators fails if some groups have no coordinator, since no broker lists those.
func (s State) checkCoordinators() error {
	if s.offsetsTopic == nil {
		return nil
	}
	for _, partition := range slices.Sorted(maps.Keys(s.offsetsTopic.leaders)) {
		if s.offsetsTopic.leaders[partition] < 0 {
			return fmt.Errorf("%s-%d has no leader, so its groups are not listed", offsetsTopic, partition)
		}
	}
	return nil
}
