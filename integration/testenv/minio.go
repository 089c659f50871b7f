package testenv

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const region = "us-east-1"

// MinIO is a running MinIO server with one drive, in region us-east-1. It
// accepts SSE-S3, and SSE-KMS with the key "test-key".
type MinIO struct {
	Endpoint  string // an http URL
	AccessKey string
	SecretKey string
	// Client lets a test look at the store without going through tierlog.
	Client *minio.Client
	// Dir is its drive.
	Dir     string
	Process *Process

	buckets atomic.Int64
}

// StartMinIO starts an empty server that stops when the test ends.
func StartMinIO(t testing.TB) *MinIO {
	t.Helper()
	program := Tool(t, "bin/minio")
	addr := FreeAddr(t)
	m := &MinIO{Endpoint: "http://" + addr, AccessKey: "tierlog-test", SecretKey: "tierlog-test-secret", Dir: t.TempDir()}

	cmd := exec.Command(program, "server", "--quiet", "--address", addr, m.Dir)
	cmd.Env = []string{
		"HOME=" + t.TempDir(),
		"PATH=" + os.Getenv("PATH"),
		"MINIO_ROOT_USER=" + m.AccessKey,
		"MINIO_ROOT_PASSWORD=" + m.SecretKey,
		"MINIO_KMS_SECRET_KEY=test-key:" + base64.StdEncoding.EncodeToString(make([]byte, 32)),
		"MINIO_BROWSER=off",
		"MINIO_UPDATE=off",
	}
	m.Process = StartProcess(t, cmd)
	m.Process.Await(func() error {
		// Unlike the liveness check, this one waits until writes are accepted.
		reply, err := http.Get(m.Endpoint + "/minio/health/cluster")
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			return fmt.Errorf("MinIO's health check answers %s", reply.Status)
		}
		return nil
	})

	var err error
	m.Client, err = minio.New(addr, &minio.Options{
		Creds:  credentials.NewStaticV4(m.AccessKey, m.SecretKey, ""),
		Region: region,
	})
	must(t, err)
	return m
}

// NewBucket makes an empty bucket and returns its name.
func (m *MinIO) NewBucket(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("bucket-%d", m.buckets.Add(1))
	must(t, m.Client.MakeBucket(t.Context(), name, minio.MakeBucketOptions{}))
	return name
}

// Env returns the NAME=value pairs that point a child process at this server,
// and away from the developer's own AWS files and from instance metadata.
func (m *MinIO) Env() []string { return storeEnv(m.Endpoint, m.AccessKey, m.SecretKey) }

func storeEnv(endpoint, accessKey, secretKey string) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + endpoint,
		"AWS_ACCESS_KEY_ID=" + accessKey,
		"AWS_SECRET_ACCESS_KEY=" + secretKey,
		"AWS_REGION=" + region,
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}
