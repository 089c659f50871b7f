package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// absentPartition is a partition number that no topic has. Kafka checks the caller's rights before it looks
// a partition up, so a request for this one tests them and changes nothing.
const absentPartition = math.MaxInt32

// ignoreAbsent drops the error that a request for absentPartition is meant to get.
func ignoreAbsent(err error) error {
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil
	}
	return err
}

// refusesSetting reports whether the cluster objects to a config's name or value.
func refusesSetting(err error) bool {
	return errors.Is(err, kerr.InvalidConfig) || errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidRequest)
}

// acceptedSettings returns the settings that validate accepts together, and the
// error for each of the others. It fails if the required ones are refused.
func acceptedSettings(required, optional []kadm.AlterConfig, validate func([]kadm.AlterConfig) error) ([]kadm.AlterConfig, map[string]error, error) {
	all := slices.Concat(required, optional)
	if err := validate(all); !refusesSetting(err) {
		return all, nil, err
	}
	accepted, refused := slices.Clone(required), map[string]error{}
	// A setting may be valid only together with another, so repeat until none is added.
	for added := true; added; {
		added = false
		var left []kadm.AlterConfig
		for _, setting := range optional {
			with := append(slices.Clip(accepted), setting)
			switch err := validate(with); {
			case err == nil:
				accepted, added = with, true
				delete(refused, setting.Name)
			case refusesSetting(err):
				left, refused[setting.Name] = append(left, setting), err
			default:
				return nil, nil, err
			}
		}
		optional = left
	}
	if len(accepted) == len(required) {
		return accepted, refused, validate(accepted)
	}
	return accepted, refused, nil
}

// validate has the cluster check all that createOrReuse and place will ask of it, and
// leaves out the saved settings that it refuses.
func (t *target) validate(ctx context.Context, r *TopicReport, onBroker *int32) error {
	var err error
	if r.Action == TopicCreated {
		err = t.validateCreate(ctx, r)
	} else {
		err = t.reuse(ctx, r, true)
	}
	if err != nil || t.records {
		return err
	}
	var absent kadm.TopicsSet
	absent.Add(r.Plan.Name, absentPartition)
	if _, err := t.admin.DescribeBrokerLogDirs(ctx, t.brokers[0], absent); err != nil {
		return fmt.Errorf("asking broker %d for the directories of topic %q: %w", t.brokers[0], r.Plan.Name, err)
	}
	if onBroker == nil || len(t.brokers) == 1 {
		return nil
	}
	var moves kadm.AlterPartitionAssignmentsReq
	moves.Assign(r.Plan.Name, absentPartition, []int32{*onBroker})
	replies, err := t.admin.AlterPartitionAssignments(ctx, moves)
	if err := errors.Join(err, ignoreAbsent(replies.Error())); err != nil {
		return fmt.Errorf("moving the partitions of topic %q to broker %d: %w", r.Plan.Name, *onBroker, err)
	}
	return nil
}

func (t *target) validateCreate(ctx context.Context, r *TopicReport) error {
	optional := slices.DeleteFunc(alterations(r.settings), func(c kadm.AlterConfig) bool { return c.Name == retentionMs || c.Name == retentionBytes })
	_, refused, err := acceptedSettings(alterations(unlimitedRetention()), optional, func(settings []kadm.AlterConfig) error { return t.create(ctx, r, settings, true) })
	if err != nil {
		return fmt.Errorf("creating topic %q with unlimited retention: %w", r.Plan.Name, err)
	}
	if refused[cleanupPolicy] != nil && compacts(t.defaults[cleanupPolicy]) {
		return fmt.Errorf("the brokers' default would compact topic %q, and they refuse %s=%s: %w", r.Plan.Name, cleanupPolicy, r.settings[cleanupPolicy], refused[cleanupPolicy])
	}
	for _, key := range slices.Sorted(maps.Keys(refused)) {
		r.Warnings.add("%s: %s=%s is left out, as the cluster refuses it: %v", r.Plan.Name, key, r.settings[key], refused[key])
		delete(r.settings, key)
	}
	return nil
}
