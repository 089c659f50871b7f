package sidecar

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/offload"
)

// checkLogDirsEvery bounds how long a disk that was added goes unnoticed.
const checkLogDirsEvery = time.Minute

// leftOut is the last result of checkLogDirs for dirs. While err is not nil, the
// broker has other log directories too, and every pass counts as failed.
type leftOut struct {
	dirs *logdir.Dirs
	err  error
}

// sources lists the replicas to archive, deleted ones included.
func (s *sidecar) sources(ctx context.Context) ([]logdir.Source, error) {
	paths, err := s.LogDirs()
	if err == nil && !slices.Equal(paths, s.paths) {
		err = s.openLogDirs(paths)
	}
	// If the new paths cannot be used, the old ones are still archived.
	dirs := s.dirs.Load()
	if dirs == nil {
		return nil, err
	}
	replicas, listErr := dirs.Replicas(ctx)
	if found := s.leftOut.Load(); found != nil && found.dirs == dirs {
		listErr = errors.Join(listErr, found.err)
	}
	s.warnOfFilter(offload.Topics(replicas))
	return s.Sources(replicas), errors.Join(err, listErr)
}

// warnOfFilter logs the new warnings when the broker's topics change.
func (s *sidecar) warnOfFilter(topics []string) {
	if slices.Equal(topics, s.topics) {
		return
	}
	warnings := s.FilterWarnings(topics)
	for _, warning := range warnings {
		if !slices.Contains(s.filterWarnings, warning) {
			s.Log.Warn("check the choice of topics", "warning", warning)
		}
	}
	s.topics, s.filterWarnings = topics, warnings
}

func (s *sidecar) openLogDirs(paths []string) error {
	dirs, err := logdir.Open(paths...)
	if err != nil {
		return err
	}
	if s.paths != nil {
		s.Log.Info("the broker's log directories have changed", "logDirs", paths)
	}
	s.dirs.Store(dirs)
	s.paths = paths
	return nil
}

// checkLogDirs keeps its last result while the broker does not answer.
func (s *sidecar) checkLogDirs(ctx context.Context) error {
	dirs := s.dirs.Load()
	err := s.CheckLogDirs(ctx, dirs)
	if err != nil && !errors.Is(err, cluster.ErrLogDirLeftOut) {
		return err
	}
	s.leftOut.Store(&leftOut{dirs, err})
	return nil
}
