#include "broker/control/settings.h"

namespace pssp::control {

Settings::Settings(config::Config from) : config(std::make_shared<const config::Config>(std::move(from))) {
  for (const config::Listener& listener : config->listeners) {
    ListenerIdentity& identity = listeners.emplace_back();
    if (listener.security == config::Security::aes_only) {
      identity.static_key.emplace(listener.static_private_key);
    } else if (listener.security == config::Security::tls) {
      const crypto::TlsService service =
          listener.protocol == config::Protocol::pssp ? crypto::TlsService::pssp : crypto::TlsService::mqtt;
      identity.tls =
          crypto::TlsContext::server(listener.certificate_file, listener.private_key_file, service);
    }
  }
  if (config->management) management_key.emplace(config->management->static_private_key);
}

const config::Service* Settings::find_service(std::string_view service_id) const {
  for (const config::Service& service : config->management->allowed_services) {
    if (service.service_id == service_id) return &service;
  }
  return nullptr;
}

const config::Service* Settings::find_enabled_service(std::string_view service_id) const {
  const config::Service* service = find_service(service_id);
  return service != nullptr && service->enabled ? service : nullptr;
}

}  // namespace pssp::control
