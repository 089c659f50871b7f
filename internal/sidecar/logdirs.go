package sidecar

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
)

// checkLogDirsEvery bounds how long a disk that was added goes unnoticed.
const checkLogDirsEvery = time.Minute

// logDirs are the broker's log directories, as they were last configured.
type logDirs struct {
	*logdir.Dirs
	paths []string
	// leftOut is the last result of checkLogDirs. While that is an error, the
	// broker has other log directories too, and every pass counts as failed.
	leftOut atomic.Pointer[error]
}

// sources lists the partitions to archive.
func (s *sidecar) sources(ctx context.Context) ([]logdir.Source, error) {
	list := s.replicas
	if s.Cluster != nil {
		list = s.Cluster.Partitions
	}
	sources, topics, err := list(ctx)
	if topics != nil || err == nil {
		s.warnOfFilter(topics)
	}
	s.latest.Store(&sources)
	return sources, err
}

// replicas lists the chosen ones in the log directories, deleted ones included, and the names of all topics.
func (s *sidecar) replicas(ctx context.Context) (_ []logdir.Source, topics []string, _ error) {
	paths, err := s.LogDirs()
	if old := s.dirs.Load(); err == nil && (old == nil || !slices.Equal(paths, old.paths)) {
		err = s.openLogDirs(paths)
	}
	// If the new paths cannot be used, the old ones are still archived.
	dirs := s.dirs.Load()
	if dirs == nil {
		return nil, nil, err
	}
	replicas, listErr := dirs.Replicas(ctx)
	if leftOut := dirs.leftOut.Load(); leftOut != nil {
		listErr = errors.Join(listErr, *leftOut)
	}
	sources, topics := s.Choose(replicas)
	return sources, topics, errors.Join(err, listErr)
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
	if old := s.dirs.Swap(&logDirs{Dirs: dirs, paths: paths}); old != nil {
		s.Log.Info("the broker's log directories have changed", "logDirs", paths)
	}
	return nil
}

// checkLogDirs keeps its last result while the broker does not answer.
func (s *sidecar) checkLogDirs(ctx context.Context) error {
	dirs := s.dirs.Load()
	err := s.CheckLogDirs(ctx, dirs.Dirs)
	if err != nil && !errors.Is(err, cluster.ErrLogDirLeftOut) {
		return err
	}
	dirs.leftOut.Store(&err)
	return nil
}
