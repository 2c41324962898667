//! The keys with which a source of files names a Delta or Iceberg table.

use hybrid_source::Result;
use hybrid_source_files::{TableCatalog, TableVersion};
use toml::Value;

use crate::Section;
use crate::settings::time;

/// Where a source's files are.
pub(crate) struct Address {
    /// With a catalog, the table's name in it.
    pub(crate) url: String,
    pub(crate) catalog: Option<TableCatalog>,
    pub(crate) version: TableVersion,
    pub(crate) accepts_updates: bool,
}

pub(crate) fn address(section: &mut Section) -> Result<Address> {
    let (version, accepts_updates) = (version(section)?, section.flag("accept_updates")?.unwrap_or(false));
    let Some(mut table) = section.section("table")? else {
        return Ok(Address { url: section.required_string("url")?, catalog: None, version, accepts_updates });
    };
    let url = match (section.string("url")?, table.string("name")?) {
        (Some(_), Some(_)) => return Err(section.error("url", "and table.name both say what to read; remove one")),
        (url, name) => table.required("name", name.or(url))?,
    };
    let catalog = Some(catalog(&mut table)?);
    table.finish().map(|()| Address { url, catalog, version, accepts_updates })
}

fn version(section: &mut Section) -> Result<TableVersion> {
    let Some(value) = section.take("version") else { return Ok(TableVersion::Newest) };
    let version = match value.as_integer().or_else(|| value.as_str()?.trim().parse().ok()) {
        Some(number) => Ok(TableVersion::Number(number)),
        None if value.as_str().is_some_and(|word| word.eq_ignore_ascii_case("newest")) => Ok(TableVersion::Newest),
        None => time(&value).map(TableVersion::Time),
    };
    let help = "use a Delta version, an Iceberg snapshot's id, or a time such as 2026-01-05T10:00:00Z";
    version.map_err(|error| section.at("version")(error).with_help(help))
}

fn catalog(table: &mut Section) -> Result<TableCatalog> {
    type Setter = fn(TableCatalog, String) -> TableCatalog;
    const SETTINGS: [(&str, Setter); 5] = [
        ("warehouse", TableCatalog::warehouse),
        ("prefix", TableCatalog::prefix),
        ("token", TableCatalog::token),
        ("oauth_url", TableCatalog::oauth_url),
        ("scope", TableCatalog::scope),
    ];
    let mut catalog = TableCatalog::new(table.required_string("catalog")?);
    for (key, set) in SETTINGS {
        if let Some(value) = table.string(key)? {
            catalog = set(catalog, value);
        }
    }
    let (id, secret) = (table.string("client_id")?, table.string("client_secret")?);
    if id.is_some() || secret.is_some() {
        catalog = catalog.oauth(table.required("client_id", id)?, table.required("client_secret", secret)?);
    }
    let service = |value: Value| {
        let is_a_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        value.as_str().filter(is_a_name).filter(|name| name.parse::<bool>().is_err()).map(str::to_owned)
    };
    if let Some(service) = table.typed("sigv4", "a service's name, such as \"glue\" or \"s3tables\"", service)? {
        catalog = catalog.sigv4(service);
    }
    Ok(catalog)
}
