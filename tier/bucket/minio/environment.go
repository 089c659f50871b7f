package minio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/s3core"
)

// instanceTimeout is short because most machines have no metadata service to answer.
const instanceTimeout = 3 * time.Second

// profile is the settings of the AWS CLI's current profile, from both its files.
// minio-go reads credentials there, but no region and no endpoint.
type profile struct {
	name     string
	settings map[string]string
	// s3Endpoint is from the profile's services section.
	s3Endpoint string
}

func loadProfile() (profile, error) {
	p := profile{name: cmp.Or(os.Getenv("AWS_PROFILE"), "default"), settings: map[string]string{}}
	config, err := loadINI("AWS_CONFIG_FILE", "config")
	if err != nil {
		return p, err
	}
	secrets, err := loadINI("AWS_SHARED_CREDENTIALS_FILE", "credentials")
	if err != nil {
		return p, err
	}
	found := p.name == "default"
	merge := func(file *ini.File, name string) {
		found = found || file.HasSection(name)
		for _, key := range file.Section(name).Keys() {
			p.settings[strings.ToLower(key.Name())] = key.Value()
		}
	}
	if p.name == "default" {
		merge(config, p.name)
	}
	merge(config, "profile "+p.name)
	merge(secrets, p.name)
	if !found {
		return p, fmt.Errorf("there is no profile %q", p.name)
	}
	for _, line := range config.Section("services " + p.settings["services"]).Key("s3").NestedValues() {
		if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == "endpoint_url" {
			p.s3Endpoint = strings.TrimSpace(value)
		}
	}
	return p, nil
}

func loadINI(variable, name string) (*ini.File, error) {
	path := os.Getenv(variable)
	if home, err := os.UserHomeDir(); path == "" && err == nil {
		path = filepath.Join(home, ".aws", name)
	}
	// The error for a line that cannot be parsed would quote it, secret and all.
	return ini.LoadSources(ini.LoadOptions{Loose: true, AllowNestedValues: true, SkipUnrecognizableLines: true}, path)
}

func (p profile) region() string {
	return cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), p.settings["region"], bucket.DefaultRegion)
}

func (p profile) endpoint() string {
	if strings.EqualFold(cmp.Or(os.Getenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"), p.settings["ignore_configured_endpoint_urls"]), "true") {
		return ""
	}
	return cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), p.s3Endpoint, p.settings["endpoint_url"])
}

func (p profile) checksum() (s3core.Checksum, error) {
	return s3core.ParseChecksum(cmp.Or(os.Getenv(s3core.ChecksumVariable), p.settings["request_checksum_calculation"]))
}

func (p profile) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return p.settings[name] != "" })
}

// findCredentials picks the first source that is configured, in the AWS CLI's
// order. minio-go's own chain would hide its errors and continue anonymously.
func findCredentials(ctx context.Context, cfg bucket.S3Config, p profile) (*credentials.Credentials, error) {
	if cfg.AccessKeyID != "" {
		return credentials.NewStaticV4(cfg.AccessKeyID, cfg.SecretAccessKey, cfg.SessionToken), nil
	}
	if id, secret := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"); id != "" && secret != "" {
		return credentials.NewStaticV4(id, secret, os.Getenv("AWS_SESSION_TOKEN")), nil
	}
	// These requests must not use the store's transport, which expects S3's replies.
	remote := &http.Client{Timeout: cfg.StallTimeout}
	local := &http.Client{Timeout: cfg.StallTimeout, Transport: &http.Transport{DialContext: (&net.Dialer{Timeout: time.Second}).DialContext}}
	s, limit, explain := source{client: remote}, cfg.StallTimeout, s3core.BadCredentials
	switch {
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		s.Provider = &credentials.IAM{Region: cfg.Region, Endpoint: os.Getenv("AWS_ENDPOINT_URL_STS")}
	case p.has("role_arn"):
		return nil, fmt.Errorf("profile %q assumes a role, which the minio client cannot do: use the aws client", p.name)
	case p.has("aws_access_key_id", "aws_secret_access_key", "credential_process", "sso_session", "sso_start_url"):
		s.Provider = &credentials.FileAWSCredentials{Profile: p.name}
	case os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") != "", os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		s = source{&credentials.IAM{}, local}
	case strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		return nil, s3core.NoCredentials(errors.New("the instance metadata service is disabled"))
	default:
		s = source{&credentials.IAM{Endpoint: os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT")}, local}
		limit, explain = instanceTimeout, s3core.NoCredentials
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	creds := credentials.New(s)
	if _, err := creds.GetWithContext(&credentials.CredContext{Context: limited}); err != nil {
		if ctx.Err() != nil {
			return nil, fmt.Errorf("load S3 credentials: %w", ctx.Err())
		}
		return nil, explain(err)
	}
	return creds, nil
}

// source is a provider that fails if it gets no keys, also when it renews them.
type source struct {
	credentials.Provider
	client *http.Client
}

func (s source) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	value, err := s.Provider.RetrieveWithCredContext(&credentials.CredContext{Client: s.client, Context: cc.Context})
	if err == nil && (value.AccessKeyID == "" || value.SecretAccessKey == "") {
		err = errors.New("the source of credentials gave no key")
	}
	return value, err
}
